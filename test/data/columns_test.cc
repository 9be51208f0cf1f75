// A table's dates, lists of labels, weights and embedded categories, and the windows of a series.
#include <gmock/gmock.h>

#include <cmath>

#include "data/input_test.h"
#include "data/new_data.h"
#include "data/table/dates.h"
#include "job/columns.h"
#include "job/phases.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr double kLastOfJanuary = 19753;  // 2024-01-31, in days since 1970.

TEST(Dates, EverySpellingOfADayIsThatDay) {
  for (const char* text :
       {"2024-01-31", "2024/1/31", "2024.01.31", "31 Jan 2024", "31-JAN-24", "January 31st, 2024",
        "Jan. 31 2024", "Wed, 31 Jan 2024", "31. January 2024", "2024-Jan-31",
        "2024-01-31 00:00:00", "2024-01-31T00:00:00.000Z", "Jan 31, 2024 12:00 AM", "20240131",
        "45322", "1706659200", "1706659200000"}) {
    EXPECT_THAT(ReadDate(text, true), testing::Each(Date{kLastOfJanuary})) << text;
  }
  for (const char* text :
       {"2024-01", "01/2024", "Jan 2024", "2024-Q1", "2024Q1", "202401", "2024"}) {
    EXPECT_THAT(ReadDate(text, true), testing::Each(Date{kLastOfJanuary - 30})) << text;
  }
}

TEST(Dates, AClockAndAZoneGiveTheInstant) {
  for (const char* text :
       {"2024-01-31 18:00", "2024-01-31 6:00:00 pm", "2024-01-31T19:00+01:00",
        "2024-01-31 12:30:00 -0530", "2024-01-31 20:00+02", "2024-01-31 18:00 UTC"}) {
    EXPECT_NEAR(ReadDate(text, false)[0].value_or(Date{}).instant(), kLastOfJanuary + 0.75, 1e-9)
        << text;
  }
}

TEST(Dates, OtherTextsAreNone) {
  for (const char* text : {"", "2023-02-29", "2024-13-01", "20240131", "1.2.3", "12:30", "May",
                           "Jan-24", "2024-01-31 25:00", "2024-01-31x", "10.0.0.1", "2023-24"}) {
    EXPECT_EQ(ReadDate(text, false), DateReadings()) << text;
  }
}

class ColumnsTest : public InputTest {
 protected:
  Job TableJob(const std::string& text, const std::string& store) {
    folder_.Write("d.csv", text);
    return Infer("path: 'd.csv' " + store);
  }

  // One field of each record.
  static Rows Field(const Dataset& dataset, const char* name) {
    Rows rows;
    RecordBuffer record;
    record.Want(*dataset.FindField(name));
    for (int64_t i = 0; i < dataset.size(); ++i) {
      dataset.ReadRecord(i, std::nullopt, record);
      rows.emplace_back(record.Floats(name).begin(), record.Floats(name).end());
    }
    return rows;
  }
  static Rows Field(const Job& job, const char* name, Phase phase = kTrain) {
    return Field(*OpenDataset(job, *job.Layers(phase).front(), 0, phase), name);
  }

  NewData New(const Job& job, const std::string& text) {
    return OpenNewData(job, *job.Layers(kTrain).front(), RecordShape(Store(job)),
                       folder_.Write("new.csv", text), [](const std::string&) {});
  }
};

TEST_F(ColumnsTest, ADateGivesItsTrendAndItsCycles) {
  const Job job = TableJob("t,y\n2023-01-01 00:00,a\n2024-07-02 06:00,b\n", "label_column: 'y'");
  EXPECT_THAT(
      ValueNames(Store(job).facts().feature(0)),
      ElementsAre("t:trend", "t:year_sin", "t:year_cos", "t:month_sin", "t:month_cos", "t:Mon",
                  "t:Tue", "t:Wed", "t:Thu", "t:Fri", "t:Sat", "t:Sun", "t:day_sin", "t:day_cos"));
  const Rows rows = Field(job, kValuesField);
  EXPECT_THAT(rows[0], Pointwise(FloatNear(1e-4F), {-1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1}));
  EXPECT_THAT(rows[1], Pointwise(FloatNear(1e-4F), {1., 0., -1., 0.2013, 0.9795, 0., 1., 0., 0., 0.,
                                                    0., 0., 1., 0.}));
  const Job monthly =
      TableJob("t,y\n2023-01-31,a\n2023-02-28,a\n2024-04-30,b\n", "label_column: 'y'");
  EXPECT_THAT(ValueNames(Store(monthly).facts().feature(0)),
              ElementsAre("t:trend", "t:year_sin", "t:year_cos"));
}

TEST_F(ColumnsTest, DayAndMonthAreToldApartOrRefused) {
  const auto read = [&](const std::string& dates, const std::string& store = "") {
    return Field(TableJob("t\n" + dates, "missing: kRefuse " + store), kValuesField);
  };
  const Rows wanted = read("2024-02-01\n2024-03-13\n2025-01-05\n");
  EXPECT_EQ(read("01/02/2024\n13/03/2024\n05/01/2025\n"), wanted);
  EXPECT_EQ(read("2/1/24\n3/13/24\n1/5/25\n"), wanted);
  EXPECT_EQ(read("20240201\n20240313\n20250105\n", "date_column: 't'"), wanted);
  EXPECT_BAD_INPUT(read("01/02/2024\n12/03/2024\n"), "d.csv:2", "day or the month comes first",
                   R"(`date_order` to "dmy" or "mdy")");
  EXPECT_BAD_INPUT(read("01.02.24\n13.03.24\n"), R"("dmy" or "ymd")");
  EXPECT_EQ(read("01/02/2024\n12/03/2024\n", "date_order: 'mdy'"),
            read("2024-01-02\n2024-12-03\n"));
  EXPECT_EQ(read("01/01/2020\n01/01/2021\n"), read("2020-01-01\n2021-01-01\n"));
  EXPECT_BAD_INPUT(read("13/02/2024\n02/13/2024\n"), "d.csv:3", "stand otherwise");
  EXPECT_BAD_INPUT(read("13/02/2024\n", "date_order: 'mdy'"), "d.csv:2", "no date under");
  EXPECT_BAD_INPUT(read("2024-01-01\n2024-02-30\n2024-03-01\n"), "d.csv:3", "which is no date");
}

TEST_F(ColumnsTest, NewDataTakesTheOrderOfTraining) {
  const Job job = TableJob("t,y\n01/02/2024,a\n13/03/2025,b\n", "label_column: 'y'");
  const Rows first = {Field(job, kValuesField)[0]};
  EXPECT_EQ(Field(*New(job, "t\n01/02/2024\n").records, kValuesField), first);
  EXPECT_EQ(Field(*New(job, "t\n2024-02-01\n").records, kValuesField), first);
  const Job iso = TableJob("t,y\n2024-02-01,a\n2025-03-13,b\n", "label_column: 'y'");
  EXPECT_BAD_INPUT(New(iso, "t\n01/02/2024\n"), "new.csv:2", "`date_order`");
}

TEST_F(ColumnsTest, SeveralLabelsAreReadHoweverTheyAreListed) {
  const std::string store = "label_column: 'y' multi_label: true";
  for (const char* cells : {"b a", "b|a", "\"b, a\"", "b;a;", "\"['b', 'a']\"", "['b' 'a']"}) {
    const Job job = TableJob(fmt::format("x,y\n1,{}\n2,\n3,c\n", cells), store);
    EXPECT_THAT(Classes(job), ElementsAre("a", "b", "c")) << cells;
    EXPECT_EQ(Field(job, kTargetsField), Rows({{1, 1, 0}, {0, 0, 0}, {0, 0, 1}})) << cells;
  }
  EXPECT_THAT(Classes(TableJob("x,y\n1,red car|dog\n2,red car\n", store)),
              ElementsAre("dog", "red car"));
  folder_.Write("d.jsonl", R"({"x": 1, "y": ["b, c", "a"]})"
                           "\n"
                           R"({"x": 2, "y": []})"
                           "\n");
  const Job lines = Infer("path: 'd.jsonl' " + store);
  EXPECT_THAT(Classes(lines), ElementsAre("a", "b, c"));
  EXPECT_EQ(Field(lines, kTargetsField), Rows({{1, 1}, {0, 0}}));
  TableJob("x,y\n1,a\n2,b\n3,a|b\n", "label_column: 'y'");
  EXPECT_THAT(notes_, HasSubstr("set `multi_label: true`"));
}

TEST_F(ColumnsTest, AWeightIsNoFeatureAndAnIgnoredLabelNoClass) {
  const std::string store =
      "label_column: 'y' weight_column: 'w' ignore_label: -100 standardize: false";
  const Job job = TableJob("x,w,y\n1,0.5,3\n2,0,-100\n3,2,7\n", store);
  EXPECT_EQ(Read(job), Rows({{0, 1}, {kIgnoredLabel, 2}, {1, 3}}));
  EXPECT_EQ(Field(job, kWeightField), Rows({{0.5}, {0}, {2}}));
  EXPECT_EQ(New(job, "x\n5\n").records->size(), 1);
  EXPECT_BAD_INPUT(Read(TableJob("x,w,y\n1,-1,3\n", store)), "d.csv:2", "from 0 up");
  EXPECT_BAD_INPUT(TableJob("x,w,y\n1,,3\n", store), "d.csv:2", "missing");
}

TEST_F(ColumnsTest, ManyCategoriesAreOneValue) {
  std::string text = "user,y\n";
  for (int row = 0; row < 900; ++row) text += fmt::format("u{:03},{}\n", row % 300, row % 2);
  const Job job = TableJob(text, "label_column: 'y'");
  EXPECT_EQ(Store(job).facts().feature(0).embedding_dim(), 16);
  EXPECT_EQ(Field(*New(job, "user\nu299\nstranger\nu000\n").records, kValuesField),
            Rows({{300}, {0}, {1}}));
  EXPECT_THAT(Store(TableJob(text, "label_column: 'y' max_one_hot: 300")).shape(),
              ElementsAre(300));
  EXPECT_EQ(Field(TableJob(text, "label_column: 'y' shape: 300"), kValuesField)[1][1], 1);
}

TEST_F(ColumnsTest, AnEmptyLineOfNewDataIsARow) {
  const Job job = TableJob("x,y\n1,a\n3,b\n", "label_column: 'y'");
  EXPECT_BAD_INPUT(New(job, "x\n1\n\n3\n"), "new.csv:3", "missing");
  EXPECT_EQ(New(job, "x\n1\n3\n\n\n").records->size(), 2);
  EXPECT_EQ(New(job, "x\r\r\n1\r\r\n3\r\r\n").records->size(), 2);
  const Job skipping = TableJob("x,y\n1,a\n3,b\n", "label_column: 'y' missing: kSkip");
  EXPECT_THAT(New(skipping, "x\n\n1\n\n3\n").skipped, ElementsAre(true, false, true, false));
  const Job numbers = TableJob("0,1\n1,3\n", "");
  EXPECT_BAD_INPUT(New(numbers, "1\n\n3\n"), "new.csv:2", "missing");
  EXPECT_BAD_INPUT(New(numbers, "x\n\n1\n3\n"), "new.csv:2", "missing");
}

class SeriesTest : public ColumnsTest {
 protected:
  Job SeriesJob(const std::string& text, const std::string& store) {
    return TableJob(text, "target_column: 'y' standardize: false " + store);
  }
};

TEST_F(SeriesTest, WindowsFollowTimeWithinEachSeries) {
  const Job job = SeriesJob(
      "t,s,y\n4,a,14\n1,b,21\n3,a,13\n2,b,22\n1,a,11\n2,a,12\n3,b,23\n5,a,15\n"
      "4,b,24\n1,c,31\n",
      "window: 2 horizon: 2 time_column: 't' series_column: 's' column: 'y'");
  EXPECT_THAT(notes_, HasSubstr("left out 1 series of fewer than 4 rows"));
  EXPECT_EQ(Field(job, kValuesField), Rows({{11, 12}, {12, 13}, {21, 22}}));
  EXPECT_EQ(Field(job, kTargetsField), Rows({{13, 14}, {14, 15}, {23, 24}}));
  EXPECT_EQ(Store(job).facts().target(1).name(), "y+2");
  // New data has windows up to its end, each named by its last row.
  const NewData data = New(job, "t,s,y\n8,a,3\n7,a,2\n6,a,1\n");
  EXPECT_EQ(Field(*data.records, kValuesField), Rows({{1, 2}, {2, 3}}));
  EXPECT_THAT(data.records->Where(1), testing::EndsWith("new.csv:2"));
}

TEST_F(SeriesTest, ASeriesIsNotCutInTwoByItsSpelling) {
  EXPECT_BAD_INPUT(SeriesJob("s,y\nnorth,1\nNorth,2\nnorth,3\n", "window: 1 series_column: 's'"),
                   "Spell them alike");
}

TEST_F(SeriesTest, FeaturesAreChannelsWithTheTargetsFirst) {
  const Job job = SeriesJob("x,y\n1,10\n2,20\n3,30\n4,40\n5,50\n", "window: 2 window_stride: 2");
  EXPECT_THAT(Store(job).shape(), ElementsAre(2, 2));
  EXPECT_EQ(Field(job, kValuesField), Rows({{10, 20, 1, 2}, {30, 40, 3, 4}}));
  EXPECT_EQ(Field(*New(job, "x,y\n1,10\n2,20\n3,30\n").records, kValuesField),
            Rows({{20, 30, 2, 3}}));
}

TEST_F(SeriesTest, ItsOneColumnOfDatesOrdersIt) {
  const Job job =
      SeriesJob("day,y\n2024-01-09,9\n2024-01-03,3\n2024-01-02,2\n2024-01-01,1\n", "window: 1");
  EXPECT_EQ(Field(job, kTargetsField), Rows({{2}, {3}, {9}}));
  EXPECT_THAT(notes_, HasSubstr("1 gap, the longest before line 2"));
  EXPECT_BAD_INPUT(SeriesJob("day,y\n2024-01-01,1\n2024-01-01,2\n2024-01-02,3\n", "window: 1"),
                   "d.csv:3", "series_column");
}

TEST_F(SeriesTest, AMissingValueKeepsItsPlaceInTime) {
  const std::string text = "y\n1\n2\n\n4\n5\n6\n";
  EXPECT_BAD_INPUT(SeriesJob(text, "window: 2"), "d.csv:4", "missing");
  EXPECT_EQ(Field(SeriesJob(text, "window: 2 missing: kSkip"), kValuesField), Rows({{4, 5}}));
  const Job filled = SeriesJob(text, "window: 2 missing: kFill");
  EXPECT_EQ(Field(filled, kValuesField), Rows({{2, 2}, {2, 4}, {4, 5}}));
  EXPECT_EQ(Field(filled, kTargetsField), Rows({{4}, {5}, {6}}));
}

TEST_F(SeriesTest, NoPartSeesTheAnswersOfALaterOneNorDoTheStatistics) {
  std::string text = "t,s,y\n";
  for (int t = 0; t < 100; ++t) text += fmt::format("{0},a,{0}\n{0},b,{0}\n", t);
  const Job job = SeriesJob(text,
                            "window: 5 horizon: 3 time_column: 't' series_column: 's' column: 'y' "
                            "hold_out: 0.2 test_hold_out: 0.1");
  const auto span = [&](Phase phase) {
    const Rows targets = Field(job, kTargetsField, phase);
    return std::pair(std::ranges::min(targets).front(), std::ranges::max(targets).back());
  };
  EXPECT_EQ(span(kTrain), std::pair(5.0F, 70.0F));
  EXPECT_EQ(span(kVal), std::pair(71.0F, 88.0F));
  EXPECT_EQ(span(kTest), std::pair(89.0F, 99.0F));
  EXPECT_NEAR(Store(job).facts().feature(0).mean(), 35, 1e-9);
  EXPECT_THAT(notes_, HasSubstr("repeating the last value has a mae of 2 "));
}

}  // namespace
}  // namespace lionet
