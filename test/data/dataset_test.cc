#include "data/dataset.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "lionet/record.pb.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using namespace std::string_literals;

// Each record as its label, if it has one, followed by its values.
using Table = std::vector<std::vector<float>>;

// Opens files in a folder of its own, through a job that lies beside them.
class DatasetTest : public testing::Test {
 protected:
  Job MakeJob(const std::string& store, const std::string& type = "kInput") const {
    return Job(ReadJobFile(
        folder_.Write("job.conf", "neuralnet { layer { name: \"in\" type: " + type +
                                      "\nstore_conf { batchsize: 1 " + store + " } } }")));
  }

  Table Load(const std::string& store, int64_t classes = 0,
             const std::string& type = "kInput") const {
    const Job job = MakeJob(store, type);
    const LayerProto& layer = *job.Layers(kTrain).front();
    const auto dataset = OpenDataset(job, layer, classes);
    size_t size = 1;
    for (const int axis : layer.store_conf().shape()) size *= axis;
    Table table;
    for (int64_t i = 0; i < dataset->size(); ++i) {
      std::vector<float>& row = table.emplace_back(size);
      dataset->Read(i, row);
      if (dataset->has_labels()) row.insert(row.begin(), static_cast<float>(dataset->Label(i)));
    }
    return table;
  }

  std::string Gzipped(const std::string& bytes) const {
    const std::filesystem::path path = folder_ / "scratch.gz";
    gzFile file = gzopen(path.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return FileContents(path);
  }

  Table Csv(const std::string& text, const std::string& settings = "", int64_t classes = 0) const {
    folder_.Write("d.csv", text);
    return Load("path: 'd.csv' shape: 2 " + settings, classes, "kCSVInput");
  }

  Table Idx(const std::string& bytes, const std::string& settings = "shape: 2",
            int64_t classes = 0) const {
    folder_.Write("d.idx", bytes);
    return Load("backend: 'idx' path: 'd.idx' " + settings, classes);
  }

  Table Kv(const std::string& bytes, int64_t classes = 0) const {
    folder_.Write("d.bin", bytes);
    return Load("path: 'd.bin' shape: 2", classes, "kRecordInput");
  }

  TempDir folder_;
};

std::string IdxHeader(char type, const std::vector<uint32_t>& sizes) {
  std::string bytes = {0, 0, type, static_cast<char>(sizes.size())};
  for (const uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes;
}

std::string WithLength(const std::string& bytes) {
  std::string length;
  for (int shift = 0; shift < 64; shift += 8) {
    length += static_cast<char>(uint64_t{bytes.size()} >> shift);
  }
  return length + bytes;
}

std::string Entry(std::optional<int> label, const std::string& pixel,
                  const std::vector<float>& data = {}) {
  RecordProto record;
  if (label) record.set_label(*label);
  record.set_pixel(pixel);
  record.mutable_data()->Assign(data.begin(), data.end());
  return WithLength("key") + WithLength(record.SerializeAsString());
}

TEST_F(DatasetTest, NamesTheSettingAtFault) {
  folder_.Write("d", "");
  EXPECT_BAD_INPUT(Load("shape: 2 backend: 'idx'"), "job.conf:2:", "set path");
  EXPECT_BAD_INPUT(Load("shape: 2 backend: 'idx'\npath: 'absent'"), "job.conf:3:", "absent",
                   "no such file");
  EXPECT_BAD_INPUT(Load("shape: 2 path: 'd'"), "needs a backend",
                   "idx, image_table, images, kvfile");
  EXPECT_BAD_INPUT(Load("shape: 2 path: 'd' backend: 'kv_file'"), "mean 'kvfile'");
  EXPECT_BAD_INPUT(Load("shape: 2 path: 'd' backend: 'kvfile'"), "holds no records");
  EXPECT_BAD_INPUT(Load("shape: 2 path: 'd' backend: 'kvfile' label_path: 'd'"), "label_path");
  EXPECT_BAD_INPUT(Load("shape: [65536, 65536, 65536, 65536] path: 'd' backend: 'idx'"), "2^26");
}

TEST_F(DatasetTest, ReadsMeanAndStdFilesOfEachBackend) {
  folder_.Write("textfile", "1,2,0,4\n");
  folder_.Write("kvfile", Entry({}, "", {1, 2, 0, 4}));
  folder_.Write("idx", IdxHeader(8, {2, 2}) + "\1\2\0\4"s);
  for (const char* backend : {"textfile", "kvfile", "idx"}) {
    std::string store = "shape: [2, 2]";
    for (const char* field : {" backend", " mean_file", " std_file"}) {
      store += field + ": '"s + backend + "'";
    }
    const Job job = MakeJob(store);
    const LayerProto& layer = *job.Layers(kTrain).front();
    EXPECT_EQ(ReadMeanFile(job, layer), std::vector<float>({1, 2, 0, 4}));
    EXPECT_BAD_INPUT(ReadStdFile(job, layer), backend, "value 3 is 0");
  }
}

TEST_F(DatasetTest, IdxReadsImagesAndLabelsGzippedOrNot) {
  const std::string images = IdxHeader(8, {2, 1, 2}) + "\1\2\3\xFF";
  const std::string labels = IdxHeader(8, {2}) + "\7\0"s;
  const Table expected = {{7, 1, 2}, {0, 3, 255}};
  folder_.Write("labels", labels);
  folder_.Write("labels.gz", Gzipped(labels));
  EXPECT_EQ(Idx(images, "shape: 2 label_path: 'labels'", 8), expected);
  EXPECT_EQ(Idx(Gzipped(images), "shape: 2 label_path: 'labels.gz'", 8), expected);
  EXPECT_EQ(Load("shape: 2 path: 'd.idx' label_path: 'labels'"), expected);
  EXPECT_BAD_INPUT(Idx(images, "shape: 2 label_path: 'labels'", 7), "labels: record 1", "label 7",
                   "0 to 6");
  EXPECT_BAD_INPUT(Idx(images, "shape: 2", 8), "Set label_path");
  EXPECT_BAD_INPUT(Idx(images, "shape: 2 label_path: 'd.idx'"), "single labels");
  EXPECT_BAD_INPUT(Idx(IdxHeader(8, {1, 2}) + "ab", "shape: 2 label_path: 'labels'"), "2 labels",
                   "1 records");
  folder_.Write("labels", IdxHeader(0x0D, {2}) + "\x3F\x80\0\0\x3F\xC0\0\0"s);
  EXPECT_BAD_INPUT(Idx(images, "shape: 2 label_path: 'labels'"), "record 2", "1.5");
}

TEST_F(DatasetTest, IdxReadsEveryElementType) {
  const auto read = [&](char type, const std::string& bytes) {
    return Idx(IdxHeader(type, {1, 2}) + bytes);
  };
  EXPECT_EQ(read(0x09, "\xFE\x7F"), Table({{-2, 127}}));
  EXPECT_EQ(read(0x0B, "\xFF\xFE\1\2"), Table({{-2, 258}}));
  EXPECT_EQ(read(0x0C, "\xFF\xFF\xFF\xFE\0\1\0\2"s), Table({{-2, 65538}}));
  EXPECT_EQ(read(0x0D, "\xC0\0\0\0\x3F\xC0\0\0"s), Table({{-2, 1.5}}));
  EXPECT_EQ(read(0x0E, "\xC0\0\0\0\0\0\0\0\x3F\xF8\0\0\0\0\0\0"s), Table({{-2, 1.5}}));
  EXPECT_BAD_INPUT(read(0x0D, "\0\0\0\0\x7F\xC0\0\0"s), "record 1", "NaN");
}

TEST_F(DatasetTest, IdxSpansBlocksOfMemory) {
  constexpr int kRecords = 2500;
  std::string bytes = IdxHeader(8, {kRecords, 1001});
  for (int i = 0; i < kRecords; ++i) bytes.append(1001, static_cast<char>(i % 251));
  const Table table = Idx(bytes, "shape: 1001");
  ASSERT_EQ(table.size(), kRecords);
  for (int i = 0; i < kRecords; ++i) {
    ASSERT_EQ(table[i], std::vector<float>(1001, static_cast<float>(i % 251))) << i;
  }
}

TEST_F(DatasetTest, IdxRefusesDamagedFiles) {
  const std::string whole = IdxHeader(8, {3, 2}) + "abcdef";
  for (const std::string& file : {whole, Gzipped(whole)}) {
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_BAD_INPUT(Idx(file.substr(0, size)), "d.idx") << size;
    }
  }
  EXPECT_BAD_INPUT(Idx(IdxHeader(8, {3, 2}) + "abc"), "truncated in record 2 of 3");
  EXPECT_BAD_INPUT(Idx(whole + "gh"), "more data");
  EXPECT_BAD_INPUT(Idx("1,2,3\n"), "not an IDX file");
  EXPECT_BAD_INPUT(Idx(IdxHeader(8, {0xFFFFFFFF, 1 << 20}), "shape: 1048576"), "promises");
  EXPECT_BAD_INPUT(Idx(IdxHeader(8, {1, 1U << 31, 1U << 31, 1U << 31})), "the shape of layer");
  EXPECT_BAD_INPUT(Idx(IdxHeader(8, {1, 2, 2, 3}), "shape: [3, 2, 2]"), "2x2x3", "channels");
  std::string flipped = Gzipped(whole);
  flipped[flipped.size() - 8] ^= 1;  // The checksum.
  EXPECT_BAD_INPUT(Idx(flipped), "d.idx", "damaged");
}

TEST_F(DatasetTest, KvFileReadsBytesAndFloats) {
  const std::string bytes = Entry(1, "\1\xFF") + Entry(0, "ignored", {-1.5, 2});
  const Table expected = {{1, 1, 255}, {0, -1.5, 2}};
  EXPECT_EQ(Kv(bytes, 2), expected);
  folder_.Write("shard/shard.dat", bytes);
  EXPECT_EQ(Load("backend: 'kvfile' path: 'shard' shape: 2"), expected);
  EXPECT_EQ(Kv(Entry({}, "\1\2")), Table({{1, 2}}));
}

TEST_F(DatasetTest, KvFileNamesTheBadRecord) {
  const std::string good = Entry(1, "ab");
  for (size_t size = 1; size < good.size(); ++size) {
    EXPECT_BAD_INPUT(Kv(good + good.substr(0, size)), "d.bin: record 2 is truncated") << size;
  }
  EXPECT_BAD_INPUT(Kv(good + Entry(1, "abc")), "record 2 has 3 values", "has 2");
  EXPECT_BAD_INPUT(Kv(good + WithLength("key") + WithLength("") + good), "record 2 has 0 values");
  EXPECT_BAD_INPUT(Kv(good + WithLength("key") + WithLength("\xFF")), "record 2 is not a Record");
  EXPECT_BAD_INPUT(Kv(good + WithLength("key") + std::string(8, '\xFF')), "record 2", "damaged");
  EXPECT_BAD_INPUT(Kv(good + Entry(1, "", {1, NAN})), "record 2", "NaN");
  EXPECT_BAD_INPUT(Kv(good + Entry({}, "ab")), "record 2 has no label");
  EXPECT_BAD_INPUT(Kv(good + Entry(-1, "ab"), 2), "record 2: label -1");
  EXPECT_BAD_INPUT(Kv(Entry({}, "ab"), 2), "needs labels");
  EXPECT_BAD_INPUT(Kv("1,2,3\n4,5,6\n"), "not a kvfile");
}

TEST_F(DatasetTest, KvFileServesSeveralThreads) {
  constexpr int kRecords = 400;  // Enough to outgrow the buffer that indexes the file.
  std::string bytes;
  for (int i = 0; i < kRecords; ++i) {
    bytes += Entry(i, "", std::vector<float>(999, static_cast<float>(i)));
  }
  folder_.Write("d.bin", bytes);
  const Job job = MakeJob("backend: 'kvfile' path: 'd.bin' shape: 999");
  const auto dataset = OpenDataset(job, *job.Layers(kTrain).front(), kRecords);
  std::atomic<int> right = 0;
  const auto read_all = [&] {
    std::vector<float> values(999);
    for (int i = 0; i < kRecords; ++i) {
      dataset->Read(i, values);
      if (values == std::vector<float>(999, static_cast<float>(i))) ++right;
    }
  };
  std::thread other(read_all);
  read_all();
  other.join();
  EXPECT_EQ(right, 2 * kRecords);
}

TEST_F(DatasetTest, CsvReadsFilesAsPeopleSaveThem) {
  const Table expected = {{3, 0.5, -2}, {0, 1000, 7}};
  for (const std::string& text : {
           "3,0.5,-2\n0,1000,7\n"s,
           "3,0.5,-2\n0,1000,7"s,
           "3,0.5,-2,\n0,1000,7,\n"s,
           "3,0.5,-2\r\n0,1000,7\r\n"s,
           "3,0.5,-2\r0,1000,7\r"s,
           "\xEF\xBB\xBF"s + "3,0.5,-2\n0,1000,7\n",
           "\n3,0.5,-2\n  \n,,\n0,1000,7\n\n"s,
           "\"3\",\" 0.5\",\"-2\"\n\"0\",\"1000\",\"7\"\n"s,
           " 3 , 0.5 ,\t-2\n0, 1000, 7 \n"s,
           "3.0,.5,-2.\n0e0,1E+3,+7\n"s,
           "label,1x1,1x2\n3,0.5,-2\n0,1000,7\n"s,
           "Sales 2024,,\n\ny,\"a, b\",e\n3,0.5,-2\n0,1000,7\n"s,
           "y;a;b\n3;0.5;-2\n0;1000;7\n"s,
           "\"3\";\"0.5\";\"-2\"\n0;1000;7\n"s,
           "3\t0.5\t-2\n0\t1000\t7\n"s,
           "y a b\n  3   0.5 -2 \n0\t1000  7\n"s,
           "3;0,5;-2\n0;1.000;7\n"s,
           "y,a,b\n3,0.5,-2\ny,a,b\n0,\"1,000\",7\n"s,
           Gzipped("3,0.5,-2\n0,1000,7\n"),
       }) {
    EXPECT_EQ(Csv(text), expected) << text;
  }
  EXPECT_EQ(Csv("3:0.5,-2\n0:1000,7\n", "separator: ',:'"), expected);
  EXPECT_EQ(Csv("  3   0.5 -2 \n0 1000  7\n", "separator: ' '"), expected);
  EXPECT_EQ(Csv("1.5,1e-60\n", "has_label: false"), Table({{1.5, 0}}));
}

TEST_F(DatasetTest, CsvTellsTheColumnNumbersOfPandasFromARecord) {
  const Table one = {{3, 0.5, 2}};
  for (const char* text :
       {"0,1,2\n3,0.5,2.0\n", "0;1;2\r\n\r\n3;0,5;2,0\r\n", "Title\n0,1,2\n3.0,5e-1,2.0\n"}) {
    EXPECT_EQ(Csv(text), one) << text;
  }
  for (const char* settings : {"", "separator: ','"}) {
    EXPECT_BAD_INPUT(Csv("0,1,2\n3,0.5,2\n", settings), "d.csv:1:", "pandas", "line of names");
  }
  EXPECT_EQ(Csv("y,a,b\n0,1,2\n3,0.5,2.0\n"), Table({{0, 1, 2}, {3, 0.5, 2}}));
  EXPECT_EQ(Csv("0,1.0,2.0\n3,0.5,2.0\n"), Table({{0, 1, 2}, {3, 0.5, 2}}));
  EXPECT_EQ(Csv("0,1,2\n"), Table({{0, 1, 2}}));
  EXPECT_BAD_INPUT(Csv("0,1\n0.5,2.5\n", "has_label: false"), "d.csv:1:", "pandas");
  EXPECT_EQ(Csv("0,1\n1,1\n", "has_label: false"), Table({{0, 1}, {1, 1}}));
}

TEST_F(DatasetTest, CsvCountsLinesAsAnEditorDoes) {
  for (const std::string& text : {"y,\"a\nb\",c\n\n1,2,3\n9,2,3\n"s, "\n\n\n1,2,3\n9,2,3"s,
                                  "\r\n\r\n1,2,3\r\n\r\n9,2,3\r\n"s, "\r\r1,2,3\r\r9,2,3\r"s}) {
    EXPECT_BAD_INPUT(Csv(text, "", 5), "d.csv:5: label 9") << text;
  }
}

TEST_F(DatasetTest, CsvNamesTheLineTheValueAndTheFix) {
  EXPECT_BAD_INPUT(Csv("1;2;3\n", "separator: ','"), "d.csv:1:", "separator: \";\"");
  EXPECT_BAD_INPUT(Csv("y a b\n1 2 3\n4 5\n"), "d.csv:2:", "separator: \" \"");
  EXPECT_BAD_INPUT(Csv("1;2,500;3\n"), "d.csv:1: column 2", "'2,500'", "decimal_mark");
  EXPECT_BAD_INPUT(Csv("1,2,3\n1,,3\n"), "d.csv:2: column 2", "missing");
  EXPECT_BAD_INPUT(Csv("1,2,3\n1,2,\n"), "d.csv:2: column 3", "missing");
  EXPECT_BAD_INPUT(Csv("1,2,NaN\n"), "d.csv:1: column 3", "missing", "NaN");
  EXPECT_BAD_INPUT(Csv("NA,NA,NA\n1,2,3\n"), "d.csv:1:", "missing");
  EXPECT_BAD_INPUT(Csv("1,2,1e39\n"), "'1e39'", "range");
  EXPECT_BAD_INPUT(Csv("1,2,3kg\n"), "'3kg'", "plain number");
  EXPECT_BAD_INPUT(Csv("cat,2,3\n"), "'cat'", "number of its class");
  EXPECT_BAD_INPUT(Csv("1.5,2,3\n"), "d.csv:1:", "1.5", "has_label: false");
  EXPECT_BAD_INPUT(Csv("2,3\n"), "d.csv:1:", "has 2 values", "has_label: false");
  EXPECT_BAD_INPUT(Csv("1,2,3\n1,2,3,4,5,6\n"), "d.csv:2:", "has 6 values", "needs 3");
  EXPECT_BAD_INPUT(Csv("1,2,3\ny,a,b\n"), "d.csv:2:", "'a'");
  EXPECT_BAD_INPUT(Csv("a,b,Label\n1,2,3\n"), "d.csv:1:", "'Label' in column 3");
  EXPECT_BAD_INPUT(Csv("y,a,b\n"), "holds no records");
  EXPECT_BAD_INPUT(Csv("\xFF\xFE"s + "1\0,\0"s), "UTF-16");
  EXPECT_BAD_INPUT(Csv("1,2,3\n1,\"" + std::string(1 << 18, '1')), "d.csv:2:", "quote");
  EXPECT_BAD_INPUT(Csv(Gzipped("1,2,3\n4,5,6\n").substr(0, 18)), "truncated");
}

}  // namespace
}  // namespace lionet
