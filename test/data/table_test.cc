#include <set>

#include "data/input_test.h"

namespace lionet {
namespace {

using namespace std::string_literals;

constexpr const char* kPets = "kind,kg,coat\ndog,12.5,short\ncat,4,long\ndog,1500,long\n";

class TableTest : public InputTest {
 protected:
  Job TableJob(const std::string& text, const std::string& settings, const std::string& more = "") {
    folder_.Write("d.csv", text);
    return Survey("path: 'd.csv' " + settings, more);
  }
  Rows Raw(const std::string& text, const std::string& settings = "") {
    return Read(TableJob(text, "label_column: 'kind' standardize: false " + settings));
  }
  // Trained on kPets.
  Rows Tested(const std::string& text, const std::string& settings = "") {
    folder_.Write("t.csv", text);
    return Read(TableJob(kPets, "label_column: 'kind' standardize: false",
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
          "kind,kg,coat\ndog,12.5,short\nkind,kg,coat\ncat,4,long\ndog,1500,long\n"s,
      }) {
    EXPECT_EQ(Raw(text), expected) << text;
  }
  EXPECT_EQ(Raw("kind;kg;coat\ndog;12,5;short\ncat;4;long\ndog;1.500;long\n", "decimal_mark: ','"),
            expected);
  EXPECT_EQ(Read(TableJob("12.5,short,dog\n4,long,cat\n1500,long,dog\n",
                          "has_header: false label_column: '3' standardize: false")),
            expected);
}

TEST_F(TableTest, WhatIsAmbiguousIsNamed) {
  EXPECT_BAD_INPUT(Raw("kind;kg\ndog;1,500\n"), "d.csv:2: column 2 ('kg')", "1500 or 1.5",
                   "decimal_mark");
  EXPECT_BAD_INPUT(Raw("kind;kg\ndog;1.500\ncat;4,5\n"), "d.csv:2", "line 3", "decimal_mark");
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
  Raw(names + "dog.,Rex\n", "column: 'name' category_column: 'name'");
  EXPECT_NE(notes_.find("d.csv:32: column 1 ('kind') holds 'dog.', as no other"), notes_.npos);
}

TEST_F(TableTest, EachLikelySlipIsPointedOutWithTheWordThatWasMeant) {
  std::string text = "kind,coat\n";
  for (int i = 0; i < 40; ++i) text += "dog,short\ncat,long\n";
  Raw(text + "eel,none\neel,none\n");
  EXPECT_EQ(notes_.find("Warning"), notes_.npos) << notes_;
  Raw(text + "dog,shotr\ncat,shotr\ndgo,lnog\ndog.,long\n");
  for (const char* note :
       {"d.csv:82: column 2 ('coat') holds 'shotr', as only 1 other row does. Did you mean "
        "'short'?",
        "'lnog'", "'dgo'",
        "'dog.', as no other row does. Did you mean 'dog'? It counts as a class"}) {
    EXPECT_NE(notes_.find(note), notes_.npos) << note << " in " << notes_;
  }
  Raw("kind,kg\ndog,1\ndog,2\ndog,3\ndogs,4\ncat,5\n");
  EXPECT_NE(notes_.find("Did you mean 'dog'?"), notes_.npos);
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
  EXPECT_BAD_INPUT(TableJob(text, "label_column: 'kind' hold_out: 0.2", TestInput("path: 'd.csv'")),
                   "include: kVal");
}

TEST_F(TableTest, EpochsBecomeSteps) {
  folder_.Write("d.csv", "0,1\n0,2\n0,3\n0,4\n0,5\n0,6\n0,7\n0,8\n0,9\n0,10\n");
  const auto load = [&](const std::string& lengths, const std::string& set = "") {
    JobSource source = ReadJobFile(folder_.Write(
        "job.conf",
        lengths +
            " neuralnet { layer { type: kInput store_conf { path: 'd.csv' batchsize: 4 } } }"));
    if (!set.empty()) source.patches = {set};
    return JobProto(WithEpochsAsSteps(Surveyed(Job(source), {.phases = {kTrain}})).proto());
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
