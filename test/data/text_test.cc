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
  Job TextJob(const std::string& text, const std::string& settings) const {
    folder_.Write("text", text);
    JobSource source;
    source.path = folder_ / "job.conf";
    source.text = fmt::format(R"(neuralnet {{ layer {{ name: "data" type: kCharRNN
                                 char_rnn_conf {{ path: "text" unroll_len: 2 {} }} }} }})",
                              settings);
    return Job(source);
  }

  Windows Read(const std::string& text, const std::string& settings, Phase phase = kTrain,
               int64_t index_limit = 0) const {
    const Job job = TextJob(text, settings);
    const auto dataset = OpenText(job, *job.Layers(phase)[0], phase, index_limit);
    const std::string vocabulary = Vocabulary(job);
    Windows windows(dataset->size());
    std::vector<float> indices(3);
    for (int64_t i = 0; i < dataset->size(); ++i) {
      dataset->Read(i, indices);
      for (const float index : indices) windows[i] += vocabulary.at(static_cast<size_t>(index));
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

TEST_F(TextTest, NamesWhatIsWrong) {
  folder_.Write("few", "ab\n");
  EXPECT_BAD_INPUT(Read("ab\nbac", R"(vocab_path: "few")"), "text:2", "'c'", "vocab_path");
  EXPECT_BAD_INPUT(Read("abc", R"(vocab_path: "absent")"), "job.conf:2", "absent");
  EXPECT_BAD_INPUT(Read("abcde", "", kTrain, 4), "5 distinct bytes", "room for 4");
  EXPECT_BAD_INPUT(Read("abcde", "batchsize: 2"), "5 usable bytes", "batchsize");
  EXPECT_BAD_INPUT(Read("abcdefghij", "hold_out: 0.1", kVal), "1 held-out");
  EXPECT_BAD_INPUT(Read("abc", "hold_out: 1"), "hold_out", "below 1");
  EXPECT_BAD_INPUT(Read("", ""), "empty");
  EXPECT_BAD_INPUT(Read("\xFF\xFEhi", ""), "UTF-16");
  EXPECT_BAD_INPUT(VocabularyOf("a\nb\nc\n"), "0x0A", "twice");
  EXPECT_BAD_INPUT(VocabularyOf(std::string(2000, 'a')), "at most 256");
}

}  // namespace
}  // namespace lionet
