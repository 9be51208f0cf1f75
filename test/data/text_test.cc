// The windows and the vocabulary of kCharRNN.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "data/dataset.h"
#include "job/phases.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using Windows = std::vector<std::string>;

class TextTest : public testing::Test {
 protected:
  Job TextJob(const std::string& text, const std::string& settings,
              const std::string& top = "") const {
    folder_.Write("text", text);
    JobSource source;
    source.path = folder_ / "job.conf";
    source.text = top + fmt::format(R"(neuralnet {{ layer {{ name: "data" type: kCharRNN
                                 char_rnn_conf {{ path: "text" unroll_len: 2 {} }} }} }})",
                                    settings);
    return Job(source);
  }

  Windows Read(const std::string& text, const std::string& settings, Phase phase = kTrain,
               int64_t index_limit = 0) const {
    const Job job = TextJob(text, settings);
    const auto dataset = OpenDataset(job, *job.Layers(phase)[0], 0, phase, index_limit);
    const std::string vocabulary = Vocabulary(job);
    Windows windows(dataset->size());
    RecordBuffer record;
    record.Want(*dataset->FindField(kIdsField));
    for (int64_t i = 0; i < dataset->size(); ++i) {
      dataset->ReadRecord(i, std::nullopt, record);
      for (const int32_t id : record.Integers(kIdsField)) windows[i] += vocabulary.at(id);
    }
    return windows;
  }

  std::string VocabularyOf(const std::string& file) const {
    folder_.Write("vocabulary", file);
    return Vocabulary(TextJob("abc", R"(vocab_path: "vocabulary")"));
  }

  TempDir folder_;
};

TEST_F(TextTest, EachRowMovesDownItsLaneAndNoneLeavesTheText) {
  EXPECT_EQ(Read("abcdefghij", "batchsize: 2"), (Windows{"abc", "fgh", "cde", "hij"}));
  EXPECT_EQ(Read("abcdefgh", "batchsize: 2"), (Windows{"abc", "efg"}));
  EXPECT_EQ(Read("abcdefghi", "batchsize: 2"), (Windows{"abc", "efg", "cde", "ghi"}));
}

TEST_F(TextTest, TheHeldOutEndIsOnlyEvaluated) {
  const std::string settings = "batchsize: 2 hold_out: 0.5 shuffle: true";
  EXPECT_EQ(Read("abcdefghij", settings), (Windows{"abc", "bcd", "cde"}));
  EXPECT_EQ(Read("abcdefghij", settings, kVal), (Windows{"fgh", "hij"}));
  EXPECT_EQ(EvaluationSteps(TextJob("a", settings), kVal), 0);
  EXPECT_EQ(EvaluationSteps(TextJob("a", settings), kTest), 0);
  EXPECT_EQ(EvaluationSteps(TextJob("a", ""), kVal), std::nullopt);
}

TEST_F(TextTest, TheVocabularyIsTheFilesOrElseTheSortedBytes) {
  EXPECT_EQ(Vocabulary(TextJob("b\xE9 ab\n", "")), "\n ab\xE9");
  EXPECT_EQ(VocabularyOf("c\nab"), "c\nab");
  EXPECT_EQ(VocabularyOf("\xEF\xBB\xBF"
                         "c\nab\n"),
            "c\nab");
  EXPECT_EQ(VocabularyOf("cab\n"), "cab\n");
}

TEST_F(TextTest, ATextSavedOnWindowsReadsAsThePlainOne) {
  EXPECT_EQ(Read("\xEF\xBB\xBF"
                 "ab\r\ncd\r\ne",
                 ""),
            Read("ab\ncd\ne", ""));
}

TEST_F(TextTest, ALineEndMayStraddleTwoBlocksOfALongText) {
  const std::string start((1 << 16) - 1, 'a');
  EXPECT_EQ(Vocabulary(TextJob(start + "\r\nb", "")), "\nab");
  folder_.Write("few", "a\n");
  EXPECT_BAD_INPUT(Read(start + "\r\n\nb", R"(vocab_path: "few")"), "text:3", "'b'");
}

TEST_F(TextTest, AnEncodedTextIsReadAsUtf8) {
  EXPECT_EQ(Read("a\xE9z\r\n", "encoding: 'windows-1252'"), Read("aéz\n", ""));
  // The two halves of the last character lie in different blocks.
  std::string wide = "\xFF\xFE";
  for (int i = 0; i < (1 << 15) - 2; ++i) wide += {'a', '\0'};
  wide += "\x3D\xD8\x01\xDE";
  EXPECT_EQ(Read(wide, "encoding: 'utf-16'"), Read(std::string((1 << 15) - 2, 'a') + "😁", ""));
  EXPECT_BAD_INPUT(Read("ab\n\x81", "encoding: 'windows-1252'"), "text:2", "not valid");
}

TEST_F(TextTest, IdsOfAnotherWidthAreRefusedUnlessAllowed) {
  const auto ids = [](int bytes, uint64_t vocabulary) {
    std::string file;
    for (uint64_t i = 0; i < 400; ++i) {
      for (int at = 0; at < bytes; ++at) file += static_cast<char>(i * 7919 % vocabulary >> 8 * at);
    }
    return file;
  };
  const auto open = [&](const std::string& file, const std::string& tokens, const char* top = "") {
    const Job job = TextJob(file, "tokens: " + tokens, top);
    return OpenDataset(job, *job.Layers(kTest)[0], 0, kTest)->size();
  };
  for (const uint64_t vocabulary : {3, 50, 50257}) {
    EXPECT_EQ(open(ids(2, vocabulary), "kUint16"), 199);
    EXPECT_BAD_INPUT(open(ids(2, vocabulary), "kUint32"), "16 bits", "tokens: kUint16");
  }
  for (const uint64_t vocabulary : {3, 50, 50257, 151936}) {
    EXPECT_EQ(open(ids(4, vocabulary), "kUint32"), 199);
    EXPECT_BAD_INPUT(open(ids(4, vocabulary), "kUint16"), "32 bits", "allow: kTokenWidth");
    EXPECT_BAD_INPUT(open(ids(8, vocabulary), "kUint16"), "64 bits");
    EXPECT_BAD_INPUT(open(ids(8, vocabulary), "kUint32"), "64 bits");
  }
  EXPECT_EQ(open(ids(4, 50), "kUint16", "allow: kTokenWidth "), 399);
  EXPECT_BAD_INPUT(open(ids(2, 50), "kBytes"), "zero bytes", "`tokens`");
  EXPECT_BAD_INPUT(open(std::string(99, '7') + "\n", "kUint16"), "it is a text");
  EXPECT_BAD_INPUT(open("\x93NUMPY" + ids(2, 50), "kUint16"), ".npy");
  EXPECT_BAD_INPUT(open("\x88\xD8\x34\x01" + ids(2, 50), "kUint16"), "llm.c");
}

TEST_F(TextTest, NamesWhatIsWrong) {
  folder_.Write("few", "ab\n");
  EXPECT_BAD_INPUT(Read("ab\nbac", R"(vocab_path: "few")"), "text:2", "'c'", "vocab_path");
  EXPECT_BAD_INPUT(Read("abc", R"(vocab_path: "absent")"), "job.conf:2", "absent");
  EXPECT_BAD_INPUT(Read("abcde", "", kTrain, 4), "5 distinct bytes", "room for 4");
  EXPECT_BAD_INPUT(Read("abcde", "batchsize: 2"), "5 usable bytes", "batchsize");
  EXPECT_BAD_INPUT(Read("abcdefghij", "hold_out: 0.1", kVal), "1 held-out");
  EXPECT_BAD_INPUT(Read("abc", "hold_out: 1"), "hold_out", "below 1");
  EXPECT_BAD_INPUT(Read("", ""), "empty");
  EXPECT_BAD_INPUT(Read("\xFF\xFEhi", ""), "UTF-16", "encoding: \"utf-16\"");
  EXPECT_BAD_INPUT(VocabularyOf("a\nb\nc\n"), "0x0A", "twice");
  EXPECT_BAD_INPUT(VocabularyOf(std::string(2000, 'a')), "at most 256");
}

}  // namespace
}  // namespace lionet
