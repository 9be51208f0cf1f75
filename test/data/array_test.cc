// .npy and token files, and data that is too large to hold.
#include <fmt/core.h>

#include <fstream>
#include <numeric>

#include "base/utf8.h"
#include "data/array/array_file.h"
#include "data/array/kvfile_entry.h"
#include "data/input_test.h"
#include "data/npz_bytes.h"
#include "lionet/record.pb.h"

namespace lionet {
namespace {

using namespace std::string_literals;

std::string Npy(const std::string& type, const std::string& shape, const std::string& body,
                const std::string& fortran = "False") {
  const std::string header = fmt::format(
      "{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", type, fortran, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + body;
}

class ArrayTest : public InputTest {
 protected:
  Job Array(const std::string& bytes, const std::string& settings = "") {
    folder_.Write("x.npy", bytes);
    return Infer("path: 'x.npy' " + settings);
  }

  std::unique_ptr<Dataset> Tokens(const std::string& name, const std::string& settings,
                                  int64_t limit = 0) const {
    const Job job(ReadJobFile(folder_.Write(
        "job.conf", fmt::format("neuralnet {{ layer {{ type: kCharRNN char_rnn_conf {{ path: '{}' "
                                "unroll_len: 2 {} }} }} }}",
                                name, settings))));
    return OpenDataset(job, *job.Layers(kTrain).front(), 0, kTrain, limit);
  }

  // A file that is mostly a hole, which costs no disk.
  void WriteLarge(const std::string& name, const std::string& start, uint64_t zeros,
                  const std::string& end) const {
    std::filesystem::resize_file(folder_.Write(name, start), start.size() + zeros);
    std::ofstream(folder_ / name, std::ios::app | std::ios::binary) << end;
  }

  static std::vector<float> Record(const Dataset& dataset, int64_t index, size_t size) {
    std::vector<float> values(size);
    dataset.Read(index, values);
    return values;
  }

  static std::vector<int32_t> Ids(const Dataset& dataset, int64_t index) {
    std::vector<int32_t> ids(3);
    RecordBuffer record;
    record.Want(*dataset.FindField(kIdsField), ids.data());
    dataset.ReadRecord(index, std::nullopt, record);
    return ids;
  }
};

TEST_F(ArrayTest, NpyOfEveryTypeAndOrder) {
  const Rows expected = {{-2, 1.5}};
  EXPECT_EQ(Read(Array(Npy("<f4", "1, 2", "\0\0\0\xC0\0\0\xC0\x3F"s))), expected);
  EXPECT_EQ(Read(Array(Npy(">f4", "1L, 2L", "\xC0\0\0\0\x3F\xC0\0\0"s))), expected);
  EXPECT_EQ(Read(Array(Npy("<f2", "1, 2", "\0\xC0\0\x3E"s))), expected);
  EXPECT_EQ(Read(Array(NpyHeader({1, 2}) + "\0\0\0\xC0\0\0\xC0\x3F"s)), expected);
  EXPECT_EQ(Read(Array(Npy("<f2", "1,", "\1\0"s))), Rows({{0x1p-24F}}));
  EXPECT_EQ(Read(Array(Npy("|b1", "2,", "\1\0"s))), Rows({{1}, {0}}));
  EXPECT_EQ(Read(Array(Npy("|u1", "2, 3", "\1\4\2\5\3\6", "True"))), Rows({{1, 2, 3}, {4, 5, 6}}));
  folder_.Write("y.npy", Npy("<i8", "1, 1", "\7\0\0\0\0\0\0\0"s));
  EXPECT_EQ(Read(Array(Npy("|i1", "1,", "\xFF"), "label_path: 'y.npy'")), Rows({{7, -1}}));
}

TEST_F(ArrayTest, ImagesWithChannelsLastAreTurned) {
  const Job job = Array(Npy("|u1", "1, 5, 1, 2", "aAbBcCdDeE"));
  EXPECT_EQ(RecordShape(Store(job)), Shape({2, 5, 1}));
  const std::vector<float> record = Read(job)[0];
  EXPECT_EQ(std::string(record.begin(), record.end()), "abcdeABCDE");
}

TEST_F(ArrayTest, NpyRefusesWhatIsNoWholeArrayOfNumbers) {
  const std::string whole = Npy("|u1", "2, 2", "abcd");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_BAD_INPUT(Read(Array(whole.substr(0, size))), "x.npy") << size;
  }
  EXPECT_BAD_INPUT(Array(Npy("|O", "1,", "")), "'|O'", "float32");
  EXPECT_BAD_INPUT(Array(Npy("<f4", "", "abcd")), "one number");
  EXPECT_BAD_INPUT(Array(Npy("<f4", "1, -1", "")), "no shape");
  EXPECT_BAD_INPUT(Array(Npy("<f4", "1, 99999, 99999", "")), "2^26");
  EXPECT_BAD_INPUT(Read(Array(Npy("<f8", "9223372036854775807, 9", ""))), "promises");
  EXPECT_BAD_INPUT(Read(Array(Npy("<f4", "0, 3", ""))), "no records");
  EXPECT_BAD_INPUT(Read(Array(Npy("<f2", "1,", "\0\x7E"s))), "NaN");
  EXPECT_BAD_INPUT(Array("\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s), "limit");
  EXPECT_BAD_INPUT(Array("PK\3\4"), ".npz");
  EXPECT_BAD_INPUT(Array(whole, "flip: true"), "kImagePreprocess");
}

TEST_F(ArrayTest, NpzGivesItsOnlyArrayOrTheLayersOwn) {
  const std::string x = Npy("|u1", "2, 2", "\1\2\3\4");
  const std::string y = Npy("|u1", "2,", "\7\6");
  for (const bool deflated : {false, true}) {
    EXPECT_EQ(Read(Array(NpzBytes({{"arr_0", x}}, deflated))), Rows({{1, 2}, {3, 4}}));
    const std::string both = NpzBytes({{"a", y}, {"in", x}, {"labels", y}}, deflated);
    EXPECT_EQ(Read(Array(both, "label_path: 'x.npy'")), Rows({{7, 1, 2}, {6, 3, 4}}));
  }
  EXPECT_BAD_INPUT(Array(NpzBytes({{"p", x}, {"q", x}}, false)), "p, q", "'in'");
  EXPECT_BAD_INPUT(Array(NpzBytes({}, false)), "no array");
}

TEST_F(ArrayTest, ADamagedNpzIsRefusedOrReadRight) {
  for (const bool deflated : {false, true}) {
    const std::string whole = NpzBytes({{"x", Npy("|u1", "1, 2", "\1\2")}}, deflated);
    for (size_t at = 0; at < whole.size(); ++at) {
      EXPECT_BAD_INPUT(Read(Array(whole.substr(0, at))), "x.npy") << at;
      std::string changed = whole;
      changed[at] = static_cast<char>(~changed[at]);
      try {
        EXPECT_EQ(Read(Array(changed)), Rows({{1, 2}})) << at;
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), Error::Kind::kBadInput) << at;
      }
    }
  }
}

TEST_F(ArrayTest, TokenFilesAreCutIntoWindows) {
  const std::string ids = "\1\0\2\0\0\1\4\0\5\0"s;
  folder_.Write("t.bin", ids);
  folder_.Write("t.npy", Npy("<u2", "5,", ids));
  for (const auto& tokens : {Tokens("t.bin", "tokens: kUint16", 257), Tokens("t.npy", "")}) {
    EXPECT_EQ(tokens->size(), 2);
    EXPECT_EQ(Ids(*tokens, 1), std::vector<int32_t>({256, 4, 5}));
  }
  EXPECT_BAD_INPUT(Tokens("t.npy", "", 256), "token 3 is 256", "0 to 255");
  EXPECT_BAD_INPUT(Tokens("t.bin", "tokens: kUint32"), "inside a token");
  folder_.Write("t.bin", "");
  EXPECT_BAD_INPUT(Tokens("t.bin", "tokens: kUint32"), "0 usable tokens");
}

TEST_F(ArrayTest, IdsAreExactUpToTheLargestInt32) {
  folder_.Write("t.npy", Npy(">u4", "3,", "\1\0\0\1\x7F\xFF\xFF\xFF\0\0\0\0"s));
  EXPECT_EQ(Ids(*Tokens("t.npy", ""), 0), std::vector<int32_t>({16777217, 2147483647, 0}));
  EXPECT_BAD_INPUT(Tokens("t.npy", "", 16777217), "token 1 is 16777217");
  folder_.Write("t.npy", Npy(">u4", "1,", "\x80\0\0\0"s));
  EXPECT_BAD_INPUT(Tokens("t.npy", ""), "token 1 is 2147483648");
}

TEST_F(ArrayTest, LargeArraysAndTokenFilesAreReadWhereTheyLie) {
  constexpr int64_t kRecords = 100'000'000;
  WriteLarge("x.npy", Npy("<f4", fmt::format("{},", kRecords), ""), 4 * (kRecords - 2),
             "\0\0\xC0\x7F\0\0\xC0\x3F"s);
  const Job job = Infer("path: 'x.npy'");
  const auto array = OpenDataset(job, *job.Layers(kTrain).front(), 0);
  EXPECT_TRUE(array->streams());
  EXPECT_EQ(Record(*array, kRecords - 1, 1)[0], 1.5);
  EXPECT_BAD_INPUT(Record(*array, kRecords - 2, 1), "record 99999999", "NaN");

  WriteLarge("t.bin", "\x09\0"s, 2 * kSmallDataBytes, "\3\0\4\0"s);
  const auto tokens = Tokens("t.bin", "tokens: kUint16", 5);
  EXPECT_EQ(Ids(*tokens, tokens->size() - 1), std::vector<int32_t>({0, 3, 4}));
  EXPECT_BAD_INPUT(Ids(*tokens, 0), "token 1 is 9");
}

TEST_F(ArrayTest, ALargeKvfileIsOpenedWithoutReadingItsRecords) {
  constexpr int kPixels = 1 << 20;
  constexpr int kRecords = 300;
  for (const bool alike : {true, false}) {
    {
      std::ofstream file(folder_ / "d.bin", std::ios::binary);
      RecordProto record;
      record.mutable_pixel()->resize(kPixels);
      for (int i = 0; i < kRecords; ++i) {
        record.set_label(alike ? i % 100 : i);  // From 128 on, a label takes another byte.
        const std::string entry = KvfileEntry("key", record.SerializeAsString());
        file << (i == 7 ? entry.substr(0, 19) + "\xFF\xFF\xFF\xFF\xFF\xFF" : entry.substr(0, 25));
        if (!alike && i >= 128) file << entry[25];
        file.seekp(kPixels - 1, std::ios::cur).put('\0');
      }
    }
    const Job job = Infer("path: 'd.bin' backend: 'kvfile'");
    const auto dataset = OpenDataset(job, *job.Layers(kTrain).front(), 10);
    EXPECT_EQ(dataset->size(), kRecords);
    EXPECT_EQ(dataset->Label(kRecords - 1), alike ? 99 : 299);
    RecordBuffer label;
    label.Want(*dataset->FindField(kLabelField));
    dataset->ReadRecord(10, std::nullopt, label);
    EXPECT_BAD_INPUT(CheckRecord(*dataset, 10, label, 10, 0), "record 11", "label 10");
    EXPECT_BAD_INPUT(dataset->Label(7), "record 8", "damaged");
  }
}

TEST(StoredBytesTest, WhatOutgrowsMemoryReadsBackTheSameFromDisk) {
  std::vector<uint8_t> all(250);
  std::iota(all.begin(), all.end(), 0);
  StoredBytes stored(32);
  for (size_t first = 0; first < all.size(); first += 10) {
    stored.Append(std::span(all).subspan(first, 10));
    EXPECT_EQ(stored.on_disk(), first >= 30);
  }
  for (size_t first = 0; first + 17 <= all.size(); ++first) {
    EXPECT_TRUE(std::ranges::equal(stored.View(first, 17), std::span(all).subspan(first, 17)));
  }
}

TEST(Utf8Test, TakesEachCharacterInItsShortestFormOnly) {
  EXPECT_TRUE(IsUtf8("a\xC2\x80\xE0\xA0\x80\xED\x9F\xBF\xF0\x90\x80\x80\xF4\x8F\xBF\xBF"));
  for (const char* bad : {"\x80", "\xC1\xBF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                          "\xF4\x90\x80\x80", "\xF5\x80\x80\x80", "\xE2\x82", "\xC3z"}) {
    EXPECT_FALSE(IsUtf8(bad)) << bad;
  }
}

}  // namespace
}  // namespace lionet
