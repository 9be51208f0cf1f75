// Which records are held out: by class, by group and by time.
#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <set>

#include "data/input_test.h"
#include "data/pins.h"

namespace lionet {
namespace {

using testing::HasSubstr;

// The first column of each table, `n`, numbers its rows.
class SplitTest : public InputTest {
 protected:
  using Numbers = std::set<int>;

  void WriteRows(const std::string& header, int count,
                 const std::function<std::string(int)>& rest) {
    std::string text = "n," + header + "\n";
    for (int n = 0; n < count; ++n) text += std::to_string(n) + "," + rest(n) + "\n";
    folder_.Write("d.csv", text);
  }

  Job Split(const std::string& store, const std::string& more = "") {
    return Pinned(Infer("path: 'd.csv' " + store, more), {.phases = {kTrain, kVal, kTest}});
  }

  static Numbers RowsOf(const Job& job, Phase phase, size_t input = 0) {
    const LayerProto& layer = *job.Layers(phase).at(input);
    const auto dataset = OpenDataset(job, layer, 0, phase);
    Numbers numbers;
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const std::string where = dataset->Where(i);
      numbers.insert(std::stoi(where.substr(where.rfind(':') + 1)) - 2);
    }
    return numbers;
  }

  static std::map<int, int> Counts(const Numbers& rows, const std::function<int(int)>& key) {
    std::map<int, int> counts;
    for (const int n : rows) ++counts[key(n)];
    return counts;
  }
};

TEST_F(SplitTest, EachClassGivesItsShareByDefault) {
  const auto label = [](int n) { return n < 10 ? 0 : n < 40 ? 1 : 2; };
  WriteRows("y", 200, [&](int n) { return std::to_string(label(n)); });
  const Job job = Split("label_column: 'y' hold_out: 0.2 test_hold_out: 0.1");
  using Shares = std::map<int, int>;
  EXPECT_EQ(Counts(RowsOf(job, kTrain), label), Shares({{0, 7}, {1, 21}, {2, 112}}));
  EXPECT_EQ(Counts(RowsOf(job, kVal), label), Shares({{0, 2}, {1, 6}, {2, 32}}));
  EXPECT_EQ(Counts(RowsOf(job, kTest), label), Shares({{0, 1}, {1, 3}, {2, 16}}));
  Numbers all;
  for (const Phase phase : {kTrain, kVal, kTest}) all.merge(RowsOf(job, phase));
  EXPECT_EQ(all.size(), 200);
}

TEST_F(SplitTest, ARareClassIsHeldOutButNotItsOnlyRecord) {
  const auto label = [](int n) { return n < 1 ? 0 : n < 3 ? 1 : 2; };
  WriteRows("y", 46, [&](int n) { return std::to_string(label(n)); });
  EXPECT_EQ(Counts(RowsOf(Split("label_column: 'y' hold_out: 0.1"), kVal), label),
            (std::map<int, int>{{1, 1}, {2, 4}}));
}

TEST_F(SplitTest, TheRarestOfSeveralLabelsCounts) {
  WriteRows("y", 100, [](int n) { return n < 5 ? "common|rare" : n < 60 ? "common" : ""; });
  const Job job = Split("label_column: 'y' multi_label: true hold_out: 0.2");
  EXPECT_EQ(Counts(RowsOf(job, kVal), [](int n) { return (n >= 5) + (n >= 60); }),
            (std::map<int, int>{{0, 1}, {1, 11}, {2, 8}}));
}

TEST_F(SplitTest, AGroupStaysInOnePartAndIsNoFeature) {
  WriteRows("patient,y", 120, [](int n) { return fmt::format("p{},{}", n % 30, n % 7); });
  const Job job =
      Split("target_column: 'y' group_column: 'patient' hold_out: 0.2 test_hold_out: 0.1");
  EXPECT_EQ(Store(job).facts().feature_size(), 1);
  for (const auto& [phase, groups] : {std::pair(kTrain, 21), {kVal, 6}, {kTest, 3}}) {
    const auto sizes = Counts(RowsOf(job, phase), [](int n) { return n % 30; });
    EXPECT_EQ(sizes.size(), groups);
    EXPECT_THAT(sizes, testing::Each(testing::Pair(testing::_, 4)));
  }
}

TEST_F(SplitTest, TheLatestAreHeldOutAndEqualTimesStayTogether) {
  WriteRows("day,y", 20, [](int n) { return fmt::format("2024-03-{:02},{}", 20 - n / 2, n % 2); });
  const Job job = Split("label_column: 'y' time_column: 'day' hold_out: 0.2 test_hold_out: 0.1");
  EXPECT_EQ(RowsOf(job, kTest), Numbers({0, 1}));
  EXPECT_EQ(RowsOf(job, kVal), Numbers({2, 3, 4, 5}));
  EXPECT_EQ(Store(job).facts().feature(0).mean(), 12.5);  // Of rows 6 to 19.
  EXPECT_EQ(RowsOf(Split("label_column: 'y' split: kByTime hold_out: 0.15"), kTest),
            Numbers({17, 18, 19}));
}

TEST_F(SplitTest, APairedInputTakesTheSameRowsAndItsStatisticsFromThem) {
  WriteRows("y", 50, [](int n) { return n % 10 == 0 ? "rare" : "common"; });
  const Job job =
      Split("column: 'n' hold_out: 0.2",
            "layer { name: 'labels' type: kInput store_conf { batchsize: 1 path: 'd.csv' "
            "label_column: 'y' hold_out: 0.2 } }");
  EXPECT_EQ(RowsOf(job, kVal, 0), RowsOf(job, kVal, 1));
  EXPECT_EQ(Counts(RowsOf(job, kVal), [](int n) { return n % 10 == 0; }).at(1), 1);
  double sum = 0;
  for (const int n : RowsOf(job, kTrain)) sum += n;
  EXPECT_NEAR(Store(job).facts().feature(0).mean(), sum / 40, 1e-9);
}

TEST_F(SplitTest, NewRowsOfAHeldOutGroupOrTimeAreNotTrainedOn) {
  for (const std::string key : {"group_column: 'g'", "time_column: 'g'"}) {
    const auto row = [](int n) { return fmt::format("{},{}", n % 10, n % 3); };
    const std::string store = "path: 'd.csv' label_column: 'y' hold_out: 0.2 test_hold_out: 0.1 ";
    WriteRows("g,y", 40, row);
    const Job first = Pinned(Infer(store + key), {.phases = {kTrain}});
    const Numbers validated = RowsOf(first, kVal);
    const Numbers tested = RowsOf(first, kTest);
    WriteRows("g,y", 60, row);
    const Job file(ReadJobFile(first.source().path));
    const Job resumed =
        Pinned(WithSchemas(file, {.phases = {kTrain}, .trained = [&] { return first.proto(); }}),
               {.phases = {kTrain}, .trained = &first.proto()});
    EXPECT_EQ(RowsOf(resumed, kVal), validated) << key;
    EXPECT_EQ(RowsOf(resumed, kTest), tested) << key;
    const auto trained = Counts(RowsOf(resumed, kTrain), [](int n) { return n % 10; });
    EXPECT_EQ(trained.size(), 7) << key;
    EXPECT_THAT(trained, testing::Each(testing::Pair(testing::_, 6))) << key;
  }
}

TEST_F(SplitTest, SettingsThatCannotHoldAreRefused) {
  WriteRows("g,y", 10, [](int n) { return fmt::format("a,{}", n); });
  const auto split = [&](const std::string& store) { return Split("target_column: 'y' " + store); };
  EXPECT_BAD_INPUT(split("test_hold_out: 0.2"), "set only `hold_out`");
  EXPECT_BAD_INPUT(split("hold_out: 0.5 test_hold_out: 0.5"), "leaves none to train on");
  EXPECT_BAD_INPUT(split("hold_out: 0.2 split: kByGroup"), "`group_column`");
  EXPECT_BAD_INPUT(split("hold_out: 0.2 group_column: 'g'"), "too few different groups");
  EXPECT_BAD_INPUT(split("hold_out: 0.2 split: kStratified"), "gives each sample a class");
  EXPECT_BAD_INPUT(split("hold_out: 0.2 window: 2 split: kRandom"), "windows overlap");
}

}  // namespace
}  // namespace lionet
