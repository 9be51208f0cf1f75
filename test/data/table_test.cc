#include <gmock/gmock.h>

#include <map>
#include <set>

#include "data/epochs.h"
#include "data/input_test.h"

namespace lionet {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kPets = "kind,kg,coat\ndog,12.5,short\ncat,4,long\ndog,1500,long\n";

class TableTest : public InputTest {
 protected:
  Job TableJob(const std::string& text, const std::string& settings, const std::string& more = "") {
    folder_.Write("d.csv", text);
    return Infer("path: 'd.csv' " + settings, more);
  }
  Rows Raw(const std::string& text, const std::string& settings = "") {
    return Read(TableJob(text, "label_column: 'kind' standardize: false " + settings));
  }
  Rows Tested(const std::string& text, const std::string& settings = "",
              const std::string& trained = kPets) {
    folder_.Write("t.csv", text);
    return Read(TableJob(trained, "label_column: 'kind' standardize: false",
                         TestInput("path: 't.csv' label_column: 'kind' " + settings)),
                kTest);
  }
};

TEST_F(TableTest, EachFormThatPeopleSaveReadsAsTheCleanFile) {
  const Rows expected = {{1, 12.5, 0, 1}, {0, 4, 1, 0}, {1, 1500, 1, 0}};
  for (
      const std::string& text : {
          std::string(kPets),
          "\xEF\xBB\xBFkind,kg,coat\r\ndog,12.5,short\r\ncat,4,long\r\ndog,1500,long"s,
          "kind;kg;coat\ndog;12,5;short\ncat;4;long\ndog;1.500,0;long\n"s,
          "kind\tkg\tcoat\ndog\t12.5\tshort\ncat\t4\tlong\ndog\t1,500.00\tlong\n"s,
          "sep=|\nkind|kg|coat\ndog|12.5|short\ncat|4|long\ndog|1500|long\n"s,
          "Pets by kind, 2024\nkind\n\nkind,kg,coat\ndog,12.5,short\n,,\ncat,4,long\ndog,1500,long\n"s,
          "\"Kind\", KG ,coat,,\n\"dog\",\"12.5\",short\xC2\xA0,,\ncat,4e0,long\ndog,1500,long\n"s,
          ",kg,coat,kind\n0,12.5,short,dog\n1,4,long,cat\n2,1500,long,dog\n"s,
          "kind;kg;coat\ndog;12,5;short\ncat;4;long\ndog;1.500;long\n"s,
          "Pets by kind, 2024\nkind    kg  coat\ndog   12.5  short\n cat \t 4  long \ndog 1500 long\n"s,
          "\"kind\" \"kg\" \"coat\"\n\"1\" dog 12.5 short\n\"2\" cat 4 long\n\"3\" dog 1500 long\n"s,
          "# kind kg coat\ndog 12,5 short\ncat 4 long\ndog 1500 long\n"s,
          "kind,kg,coat\ndog,12.5,short\nkind,kg,coat\ncat,4,long\ndog,1500,long\n"s,
      }) {
    EXPECT_EQ(Raw(text), expected) << text;
  }
  for (const char* text : {"12.5,short,dog\n4,long,cat\n1500,long,dog\n",
                           "12,5;short;dog\n4;long;cat\n1500;long;dog\n",
                           " 12.5 short dog\n    4  long cat\n 1500  long dog\n"}) {
    EXPECT_EQ(Read(TableJob(text, "has_header: false label_column: '3' standardize: false")),
              expected);
  }
}

TEST_F(TableTest, BlanksSeparateOnlyWhereNothingElseDoes) {
  EXPECT_EQ(Raw("kind,body mass\nbig dog,1\nsmall cat,2\n"), Rows({{0, 1}, {1, 2}}));
  const std::string gap = "kind kg age\ndog 1 2\ncat   3\ncat 4 5\n";
  EXPECT_BAD_INPUT(Raw(gap, "missing: kFill"), "d.csv:3", "2 values");
  EXPECT_EQ(Raw(gap, "missing: kSkip"), Rows({{1, 1, 2}, {0, 4, 5}}));
}

TEST_F(TableTest, TheColumnSettlesTheDecimalMarkOrElseTheFile) {
  EXPECT_EQ(Raw("kind;x\na;1,250\nb;0,500\n"), Rows({{0, 1.25}, {1, 0.5}}));
  EXPECT_EQ(Raw("kind;x\na;1,250\nb;0.5\n"), Rows({{0, 1250}, {1, 0.5}}));
  EXPECT_EQ(Raw("kind;x\na;1.250\nb;1.250.000\n"), Rows({{0, 1250}, {1, 1250000}}));
  EXPECT_EQ(Raw("kind;x;z\na;1,250;1.250\nb;0,5;0.5\n"), Rows({{0, 1.25, 1.25}, {1, 0.5, 0.5}}));
  EXPECT_EQ(Raw("kind;x;z\na;1,250;1.250\nb;0,5;7\n"), Rows({{0, 1.25, 1250}, {1, 0.5, 7}}));
  EXPECT_EQ(Raw("kind;x\na;1.250\nb;7\n"), Rows({{0, 1.25}, {1, 7}}));
  EXPECT_EQ(Raw("kind;x\na;1.250\nb;7\n", "decimal_mark: ','"), Rows({{0, 1250}, {1, 7}}));
  EXPECT_EQ(Read(TableJob("0,5;1,5\n1,5;0,5\n", "has_header: false standardize: false")),
            Rows({{0.5, 1.5}, {1.5, 0.5}}));
}

TEST_F(TableTest, AnotherFileFallsBackOnTheMarksOfTraining) {
  const auto read = [&](const std::string& trained, const std::string& cell) {
    return Tested("kind;x\na;" + cell + "\n", "", "kind;x\nb;1\na;" + trained + "\n")[0][1];
  };
  EXPECT_EQ(read("0,5", "1,250"), 1.25);
  EXPECT_EQ(read("0,5", "1.250"), 1.25);
  EXPECT_EQ(read("1.000,5", "1.250"), 1250);
  EXPECT_EQ(read("1,000.5", "1,250"), 1250);
  EXPECT_EQ(read("1,000.5", "0,250"), 0.25);
  EXPECT_BAD_INPUT(read("0.5", "1,250"), "t.csv:2", "decimal_mark");
}

TEST_F(TableTest, CodesKeepTheirSpelling) {
  using Words = std::vector<std::string>;
  const auto text = [](const Words& cells) {
    std::string rows = "c,x\n";
    for (const std::string& cell : cells) rows += cell + ",1\n";
    return rows;
  };
  const auto categories = [&](const Words& cells, const std::string& settings = "") {
    const Job job = TableJob(text(cells), "column: 'c' " + settings);
    const auto& names = Store(job).facts().feature(0).category();
    return Words(names.begin(), names.end());
  };
  for (const Words& codes :
       {Words{"003", "3"}, Words{"007", "012"}, Words{"038.9", "38.9"}, Words{"250.0", "250.00"}}) {
    EXPECT_EQ(categories(codes, "category_column: 'c'"), codes);
    EXPECT_EQ(categories(codes), codes[0] == "250.0" ? Words() : codes);
    EXPECT_EQ(Classes(TableJob(text(codes), "label_column: 'c'")), codes);
    EXPECT_EQ(Read(TableJob(text(codes), "label_column: 'c'")), Rows({{0, 0}, {1, 0}}));
  }
  EXPECT_EQ(categories({"3", "3.0"}, "category_column: 'c'"), Words({"3", "3.0"}));
  EXPECT_EQ(categories({"07.5", "12.5"}), Words());
  EXPECT_EQ(Read(TableJob(text({"1", "1.0", "2.0"}), "label_column: 'c'")),
            Rows({{0, 0}, {0, 0}, {1, 0}}));
}

TEST_F(TableTest, ACodeThatAnotherProgramRespeltIsFoundIfItFitsOnlyOne) {
  const auto label = [&](const std::string& cell) {
    return Tested("kind,x\n" + cell + ",1\n", "", "kind,x\n003,1\n3,1\n007,1\n9,1\n")[0][0];
  };
  EXPECT_EQ(label("3"), 1);
  EXPECT_EQ(label("7"), 2);
  EXPECT_EQ(label("9.0"), 3);
  EXPECT_EQ(label("009"), 3);  // Checkpoints may hold only plain spellings.
  EXPECT_BAD_INPUT(label("03"), "'03'", "none of the training classes");
  EXPECT_BAD_INPUT(label("07"), "'07'", "none of the training classes");
}

TEST_F(TableTest, AMarkOfMissingValuesIsAWordWhereTheColumnShowsIt) {
  EXPECT_EQ(Raw("kind,strand\n+,-\n-,+\nNA,+\n", "missing: kSkip"), Rows({{0, 0, 1}, {1, 1, 0}}));
  EXPECT_EQ(Raw("kind,x\n.,1\n?,2\n!,3\n"), Rows({{1, 1}, {2, 2}, {0, 3}}));
  EXPECT_EQ(Raw("kind,x\nEU,1\nNA,2\nAS,3\n"), Rows({{1, 1}, {2, 2}, {0, 3}}));
  EXPECT_EQ(Raw("kind,x\nspam,1\n-,2\n"), Rows({{1, 1}, {0, 2}}));
  const std::string votes = "kind,x\nno,1\n?,2\nyes,3\n";
  EXPECT_BAD_INPUT(Raw(votes), "d.csv:3", "category_column", "kSkip");
  EXPECT_EQ(Raw(votes, "missing: kSkip"), Rows({{0, 1}, {1, 3}}));
  EXPECT_EQ(Raw(votes, "category_column: 'kind'"), Rows({{1, 1}, {0, 2}, {2, 3}}));
  EXPECT_EQ(Raw(votes, "class_name: ['no', 'yes', '?']"), Rows({{0, 1}, {2, 2}, {1, 3}}));
  EXPECT_EQ(Tested("kind,x\n-,5\n", "", "kind,x\n+,1\n-,2\n"), Rows({{1, 5}}));
}

TEST_F(TableTest, AnEncodingIsConvertedAndNeverGuessed) {
  const std::string latin = "kind,kg\nK\xE4tze,1\n\x80,2\n";
  std::string wide = "\xFF\xFE";
  for (const char letter : "kind\tkg\r\nK\xE4tze\t1\r\nZ\t2\r\n"s) wide += {letter, '\0'};
  EXPECT_EQ(Classes(TableJob(latin, "label_column: 'kind' encoding: 'windows-1252'")),
            std::vector<std::string>({"Kätze", "€"}));
  EXPECT_EQ(Raw(wide, "encoding: 'utf-16' class_name: ['Z', 'Kätze']"), Rows({{1, 1}, {0, 2}}));
  EXPECT_BAD_INPUT(Raw(latin), "d.csv:2", "`encoding`", "windows-1252");
  EXPECT_BAD_INPUT(Raw("kind,Gr\xF6\xDF\na,1\n"), "d.csv:1", "`encoding`", "windows-1252");
  EXPECT_BAD_INPUT(Tested("kind,kg,coat\ncat,7,l\xF6ng\n", "missing: kFill"), "`encoding`");
  EXPECT_BAD_INPUT(Raw(wide), "encoding: \"utf-16\"");
  EXPECT_BAD_INPUT(Raw(wide.substr(2)), "encoding: \"utf-16le\"");
  EXPECT_BAD_INPUT(Raw(latin, "encoding: 'utf-8'"), "d.csv:2", "not valid");
  EXPECT_BAD_INPUT(Raw(wide + "x", "encoding: 'utf-16'"), "d.csv:4", "not valid");
  EXPECT_BAD_INPUT(Raw(latin, "encoding: 'excel'"), "no `encoding` \"excel\"");
}

TEST_F(TableTest, WhatIsAmbiguousIsNamed) {
  EXPECT_BAD_INPUT(Raw("kind;kg\ndog;1,500\n"), "d.csv:2: column 2 ('kg')", "'1,500'",
                   "decimal_mark");
  EXPECT_BAD_INPUT(Raw("kind;kg\ndog;1.500\ncat;4,5\ncat;4.5\n"), "d.csv:2", "decimal_mark");
  EXPECT_BAD_INPUT(Raw("kind,kg\ndog,1\ncat,4 kg\n"), "d.csv:3", "'4 kg'", "category_column");
  EXPECT_BAD_INPUT(Raw("kind,kg\ndog,1\nDog,4\n"), "'Dog'", "'dog'", "alike");
  EXPECT_BAD_INPUT(Raw("kind,kg\ndog,1\ncat,4\nTotal,5\n"), "d.csv:4", "total");
  EXPECT_BAD_INPUT(Raw("kind,kg\ndog,1,5\n"), "d.csv:2", "3 values", "quotes");
  EXPECT_BAD_INPUT(Raw("kind,kg,kg\ndog,1,5\n"), "columns 2 and 3");
  EXPECT_BAD_INPUT(Raw("kind,,kg\ndog,1,5\n"), "d.csv:2: column 2", "no name");
  EXPECT_BAD_INPUT(Raw("kinds,kg\ndog,1\n"), "no column 'kind'", "mean 'kinds'");
  EXPECT_BAD_INPUT(Raw("kind,kg\n0.5,1\n"), "'0.5'", "target_column");
  EXPECT_BAD_INPUT(Raw("kind,kg\nK\xE4tze,1\n"), "d.csv:2", "UTF-8");
  EXPECT_BAD_INPUT(Raw("kind,kg\ndog,1e39\n"), "d.csv:2", "range");
  EXPECT_BAD_INPUT(Raw(kPets, "shape: 2"), "3 values", "shape");
  EXPECT_BAD_INPUT(TableJob("1,NA\n2,3\n", "missing: kSkip"), "d.csv:1", "has_header");
  EXPECT_BAD_INPUT(Raw(""), "empty");
  EXPECT_BAD_INPUT(Raw("kind,kg\n"), "no records");
  std::string names = "kind,name\n";
  std::string shares = "kind,share\n";
  for (int i = 0; i < 30; ++i) {
    names += "dog,Rex " + std::to_string(i) + "\n";
    shares += "dog," + std::to_string(i % 12) + "%\n";
  }
  EXPECT_BAD_INPUT(Raw(names), "30 different words", "ignore_column");
  EXPECT_BAD_INPUT(Raw(shares), "'0%'", "plain number");
  EXPECT_EQ(Raw(shares, "category_column: 'share'")[0].size(), 13);
}

TEST_F(TableTest, OnlyASlipOfACommonWordIsPointedOut) {
  const auto notes = [&](const std::string& common, const std::string& rare,
                         const std::string& settings = "") {
    std::string text = "kind,coat\n";
    for (int i = 0; i < 20; ++i) text += "dog," + common + "\ncat," + common + "\n";
    Raw(text + "dog," + rare + "\n", settings);
    return notes_;
  };
  for (const char* slip : {"shotr", "shot", "shoort", "shart", "short."}) {
    EXPECT_THAT(notes("short", slip),
                HasSubstr("d.csv:42: column 2 ('coat') holds '"s + slip +
                          "', which only this row has. Did you mean 'short'?"));
  }
  for (const auto& [common, rare] : std::map<std::string, std::string>{{"short", "wiry"},
                                                                       {"A201", "A202"},
                                                                       {"Iran", "Iraq"},
                                                                       {"ATG", "AGT"},
                                                                       {"type_a", "type_b"},
                                                                       {"grade B", "grade B+"},
                                                                       {"male", "female"}}) {
    EXPECT_THAT(notes(common, rare), Not(HasSubstr("Warning")));
  }
  EXPECT_THAT(notes("short", "shot", "category_column: 'coat'"), Not(HasSubstr("Warning")));
}

TEST_F(TableTest, AnOpenQuoteDoesNotSwallowTheRowsBelowIt) {
  const std::string text = kPets + "\"cat,3,long\ndog,9,long\ncat,2,short\n"s;
  EXPECT_BAD_INPUT(Raw(text), "d.csv:5", "quote is never closed");
  EXPECT_BAD_INPUT(Raw(text, "missing: kSkip"), "d.csv:5", "quote is never closed");
  EXPECT_EQ(Raw("\"kind\";\"kg\"\n\"dog\";1\n\"cat\";2"), Rows({{1, 1}, {0, 2}}));
  EXPECT_EQ(Raw("kg,kind\n1,\"dog\"\n2,\"cat\""), Rows({{1, 1}, {0, 2}}));
}

TEST_F(TableTest, AMissingValueIsRefusedSkippedOrFilled) {
  const std::string text = kPets + "cat,NA,long\ncat,4.5,\n,1,long\nWeighed at home\n"s;
  EXPECT_BAD_INPUT(Raw(text), "d.csv:5: column 2 ('kg')", "missing", "kSkip");
  EXPECT_EQ(Raw(text, "missing: kSkip"), Raw(kPets));
  const Rows filled = Raw(text, "missing: kFill");
  EXPECT_EQ(Rows(filled.begin() + 3, filled.end()), Rows({{0, 380.25, 1, 0}, {0, 4.5, 0, 0}}));
  EXPECT_NE(notes_.find("skipped 2 rows with a missing value, the first on line 7"), notes_.npos);
  EXPECT_NE(notes_.find("filled in 2 missing values"), notes_.npos);
  EXPECT_EQ(Raw(text, "missing: kFill fill_value: -1")[3][1], -1);
}

TEST_F(TableTest, AMissingValueInOneColumnIsNoNoteAndNoEmptyRow) {
  const auto read = [&](const std::string& text, const std::string& missing) {
    return Read(TableJob(text, "standardize: false missing: " + missing));
  };
  for (const char* text : {"x\n1\nNA\n3\n", "x\n1\n\"\"\n3\n", "x\r\n1\r\n\r\n3\r\n\r\n"}) {
    EXPECT_EQ(read(text, "kFill"), Rows({{1}, {2}, {3}})) << text;
    EXPECT_EQ(read(text, "kSkip"), Rows({{1}, {3}})) << text;
    EXPECT_THAT(notes_, HasSubstr("skipped 1 row with a missing value, the first on line 3"));
  }
  EXPECT_EQ(read("x\n1\n3\n\"\"\n", "kFill"), Rows({{1}, {3}, {2}}));
  EXPECT_BAD_INPUT(read("x\n1\n\"\"\n3\n", "kRefuse"), "d.csv:3", "missing");
  EXPECT_EQ(read("x\n1\n\n3\n", "kRefuse"), Rows({{1}, {3}}));
}

TEST_F(TableTest, BothOfUnicodesSpellingsOfAWordAreOneWord) {
  const std::string nfc = "\u00E9t\u00E9";
  const std::string nfd = "e\u0301te\u0301";
  for (const auto& [one, other] : {std::pair(nfc, nfd), std::pair(nfd, nfc)}) {
    const std::string trained =
        "kind," + one + "\n" + one + "," + one + "\n" + other + "," + other + "\nall,all\n";
    EXPECT_EQ(Raw(trained), Rows({{1, 0, 1}, {1, 0, 1}, {0, 1, 0}}));
    EXPECT_EQ(Classes(TableJob(trained, "label_column: 'kind'")), std::vector({"all"s, one}));
    EXPECT_EQ(Tested("kind," + other + "\n" + other + "," + other + "\n", "", trained),
              Rows({{1, 0, 1}}));
  }
  // As a checkpoint may have them.
  EXPECT_EQ(
      Raw("kind,x\n" + nfd + ",1\n" + nfc + ",2\n", "class_name: ['" + nfc + "', '" + nfd + "']"),
      Rows({{1, 1}, {0, 2}}));
}

TEST_F(TableTest, TheJobChoosesColumnsAndClasses) {
  EXPECT_EQ(Raw(kPets, "column: ['coat', 'kg']")[0], std::vector<float>({1, 0, 1, 12.5}));
  EXPECT_EQ(Raw(kPets, "ignore_column: 'coat'")[0], std::vector<float>({1, 12.5}));
  EXPECT_EQ(Raw(kPets, "column: 'kg' category_column: 'kg'")[0], std::vector<float>({1, 0, 1, 0}));
  EXPECT_EQ(Raw(kPets, "class_name: ['dog', 'eel', 'cat']")[1][0], 2);
  folder_.Write("names",
                "\xEF\xBB\xBF"
                "dog\r\ncat \r\n\r\n");
  EXPECT_EQ(Raw("kind,kg\n1,4\ndog,5\n", "class_file: 'names'"), Rows({{1, 4}, {0, 5}}));
  EXPECT_EQ(Classes(TableJob("y,x\n10,1\n-1,2\n2.0,3\n", "label_column: 'y'")),
            std::vector<std::string>({"-1", "2", "10"}));
  EXPECT_EQ(Classes(TableJob("y,x\n$a,1\n\"b\n\\\"\"\",2\n", "label_column: 'y'")),
            std::vector<std::string>({"$a", "b\n\\\""}));
}

TEST_F(TableTest, ATestFileIsReadByTheTrainingFilesColumnsAndWords) {
  EXPECT_EQ(Tested("coat;extra;kind;kg\nSHORT;x;dog;7\n"), Rows({{1, 7, 0, 1}}));
  EXPECT_BAD_INPUT(Tested("kind,kg,coat\neel,7,long\n"), "t.csv:2", "'eel'", "cat, dog");
  EXPECT_BAD_INPUT(Tested("kind,kg,coat\ncat,7,none\n"), "t.csv:2", "'none'", "long, short");
  EXPECT_EQ(Tested("kind,kg,coat\ncat,7,none\n", "missing: kFill"), Rows({{0, 7, 0, 0}}));
  EXPECT_BAD_INPUT(Tested("kind,kg\ncat,7\n"), "no column 'coat'");
}

TEST_F(TableTest, TargetsAreStandardisedOnlyForASquaredError) {
  const std::string text = "x,same,y\n1700000001,5,10\n1700000003,5,30\n";
  const auto under = [&](const std::string& loss) {
    return Read(TableJob(text, "target_column: 'y'",
                         "layer { name: 'f' type: kReLU } layer { type: " + loss + " }"));
  };
  EXPECT_EQ(under("kEuclideanLoss"), Rows({{-1, 0, -1}, {1, 0, 1}}));
  EXPECT_EQ(under("kSigmoidLoss"), Rows({{-1, 0, 10}, {1, 0, 30}}));
  EXPECT_EQ(Read(TableJob("x,y\n1,1700000001\n3,1700000003\n", "target_column: 'y'",
                          "layer { name: 'f' type: kReLU } layer { type: kEuclideanLoss }")),
            Rows({{-1, -1}, {1, 1}}));
  EXPECT_BAD_INPUT(TableJob(kPets, "target_column: 'kind'"), "'dog'", "label_column");
}

TEST_F(TableTest, HeldOutRowsAreOnlyEvaluatedAndLeaveNoTraceInTheStatistics) {
  std::string text = "kind,x\n";
  for (int i = 0; i < 50; ++i) text += (i < 25 ? "a," : "b,") + std::to_string(i * i) + "\n";
  const Job job = TableJob(text, "label_column: 'kind' hold_out: 0.2 standardize: false");
  std::set<float> all;
  std::set<float> held_classes;
  double sum = 0;
  for (const std::vector<float>& row : Read(job)) sum += *all.insert(row[1]).first;
  EXPECT_EQ(all.size(), 40);
  EXPECT_NEAR(Store(job).facts().feature(0).mean(), sum / 40, 1e-9);
  for (const std::vector<float>& row : Read(job, kVal)) {
    all.insert(row[1]);
    held_classes.insert(row[0]);
  }
  EXPECT_EQ(all.size(), 50);
  EXPECT_EQ(held_classes.size(), 2);
  EXPECT_EQ(Read(job, kVal).size(), 10);
  EXPECT_BAD_INPUT(Raw(kPets, "hold_out: 0.1"), "3 records", "none to evaluate");
}

TEST_F(TableTest, EpochsBecomeSteps) {
  folder_.Write("d.csv", "0,1\n0,2\n0,3\n0,4\n0,5\n0,6\n0,7\n0,8\n0,9\n0,10\n");
  const auto load = [&](const std::string& lengths, const std::string& set = "") {
    JobSource source = ReadJobFile(folder_.Write(
        "job.conf",
        lengths +
            " neuralnet { layer { type: kInput store_conf { path: 'd.csv' batchsize: 4 } } }"));
    if (!set.empty()) source.patches = {set};
    return JobProto(WithEpochsAsSteps(WithSchemas(Job(source), {.phases = {kTrain}})).proto());
  };
  const JobProto job = load(
      "train_epochs: 3 test_epochs: 0.4 validate_epochs: 1 checkpoint_epochs: 2 "
      "updater { learning_rate { warmup_epochs: 1.6 } }");
  EXPECT_EQ(job.train_steps(), 8);
  EXPECT_EQ(job.test_freq(), 1);
  EXPECT_EQ(job.validate_freq(), 3);
  EXPECT_EQ(job.checkpoint_freq(), 5);
  EXPECT_EQ(job.updater().learning_rate().warmup_steps(), 4);
  EXPECT_EQ(load("train_epochs: 4 cluster { nworker_groups: 2 }").train_steps(), 5);
  EXPECT_EQ(load("train_epochs: 3", "train_steps: 2").train_steps(), 2);
  EXPECT_EQ(load("train_steps: 2", "train_epochs: 2").train_steps(), 5);
  EXPECT_BAD_INPUT(load("train_steps: 2 train_epochs: 2"), "job.conf:1", "not both");
  EXPECT_BAD_INPUT(load("train_epochs: 1e10"), "limit");
}

}  // namespace
}  // namespace lionet
