#include "job/job.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "job/parse/document.h"
#include "job/phases.h"
#include "job/site.h"
#include "job/validate.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// The tests refer to these lines by number.
constexpr const char* kJobText = R"(name: "tiny"
train_steps: 10
gpu: 0 gpu: 1
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet {
  layer { name: "data" type: kInput include: kTrain
    store_conf { path: "train" batchsize: 4 batchsize: 2 shape: [1, 2, 3] } }
  layer { name: "data" type: kInput include: kTest
    store_conf { path: "test" batchsize: 5 shape: 6 } }
  layer {
    name: "dense"
    type: kInnerProduct
    srclayers: "data"
    innerproduct_conf { num_output: 3 }
    param { name: "w" } param { name: "b" }
  }
  layer { name: "loss" type: kSoftmaxLoss srclayers: "dense"
    srclayers: "data" }
}
)";

JobSource Source(std::string text = kJobText) {
  JobSource source;
  source.path = "jobs/a.conf";
  source.text = std::move(text);
  return source;
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Job Edited(const std::string& from, const std::string& to) {
  return Job(Source(Replaced(kJobText, from, to)));
}

Job Patched(std::vector<std::string> patches, std::string text = kJobText) {
  JobSource source = Source(std::move(text));
  source.patches = std::move(patches);
  return Job(source);
}

Job WithLayer(const std::string& fields, std::string text = kJobText) {
  return Patched({"neuralnet { layer { " + fields + " } }"}, std::move(text));
}

// The same job, with its phases chosen by `exclude`.
std::string ExcludingText() {
  return Replaced(Replaced(kJobText, "include: kTrain", "exclude: kTest"), "include: kTest",
                  "exclude: kTrain");
}

const LayerProto& LayerAt(const Job& job, int index) {
  return job.proto().neuralnet().layer(index);
}

TEST(JobTest, KnowsTheLineOfEachField) {
  const Job job(Source());
  EXPECT_EQ(job.Where(job.proto()), "jobs/a.conf");
  EXPECT_EQ(job.Where(job.proto(), "train_steps"), "jobs/a.conf:2");
  EXPECT_EQ(job.Where(LayerAt(job, 2)), "jobs/a.conf:10");
  EXPECT_EQ(job.Where(LayerAt(job, 2), "type"), "jobs/a.conf:12");
  EXPECT_EQ(job.Where(LayerAt(job, 2), "unroll_len"), "jobs/a.conf:10");
  EXPECT_EQ(job.Where(LayerAt(job, 3), "srclayers", 1), "jobs/a.conf:18");
  EXPECT_EQ(job.Where(LayerAt(job, 0).store_conf(), "shape", 2), "jobs/a.conf:7");
}

TEST(JobTest, ReadsFilesAsEditorsSaveThem) {
  const std::string text = std::string("# A “comment”.\n") + kJobText;
  const std::string clean = Job(Source(text)).proto().SerializeAsString();
  for (const std::string& saved :
       {"\xEF\xBB\xBF" + text, Replaced(text, "\n", "\r\n"), Replaced(text, "\n", "\r")}) {
    const Job job(Source(saved));
    EXPECT_EQ(job.proto().SerializeAsString(), clean);
    EXPECT_EQ(job.Where(job.proto(), "train_steps"), "jobs/a.conf:3");
  }
  EXPECT_BAD_INPUT(Edited("\"dense\"\n    type", "“dense”\n    type"), "a.conf:11:", "smart");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps:\u00A010"), "a.conf:2:", "non-breaking space");
  EXPECT_BAD_INPUT(Job(Source(std::string("\xFF\xFEn\0a\0", 6))), "UTF-16");
}

TEST(JobTest, SuggestsForMisspeltNames) {
  EXPECT_BAD_INPUT(Edited("num_output", "num_outptu"), "a.conf:14:", "mean 'num_output'");
  EXPECT_BAD_INPUT(Edited("kInnerProduct", "kInnerproduct"), "a.conf:12:", "mean 'kInnerProduct'");
  EXPECT_BAD_INPUT(Edited("kFixed", "kCosineAnnealing"), "a.conf:4:", "kExponential, kLinear");
  EXPECT_BAD_INPUT(Edited("num_output", "zzz"), "a.conf:14:", "num_output, bias_term, transpose");
}

TEST(JobTest, SaysWhereAMisplacedFieldBelongs) {
  EXPECT_BAD_INPUT(Edited("innerproduct_conf { num_output: 3 }", "num_output: 3"),
                   "a.conf:14:", "in layer { }", "belongs in innerproduct_conf { }");
  EXPECT_BAD_INPUT(Edited("train_steps: 10", "base_lr: 1"), "at the top level",
                   "belongs in updater { learning_rate { } }");
  EXPECT_BAD_INPUT(Edited("\"b\" }\n  }", "\"b\" }\n"), "a.conf:17:", "in neuralnet { }",
                   "'}' missing");
}

TEST(JobTest, ExplainsBadSyntax) {
  EXPECT_BAD_INPUT(Edited("\"data\" }\n}", "\"data\" }\n"),
                   "a.conf:5:", "neuralnet is never closed");
  EXPECT_BAD_INPUT(Edited("gpu: 1", "}"), "a.conf:3:", "closes nothing");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps = 10"), "a.conf:2:", "train_steps: value");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps: 1e4"), "a.conf:2:", "a whole number, not 1e4");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps: 99999999999"), "a.conf:2:", "out of range");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps: 10 // few"), "a.conf:2:", "'#'");
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps: 10 deterministic: yes"), "a.conf:2:", "true or");
  EXPECT_BAD_INPUT(Edited("gpu: 1", "train_steps: 3"), "a.conf:3:", "train_steps is set twice");
  EXPECT_BAD_INPUT(Edited("0.1", "0,1"), "a.conf:4:", "decimal point");
  EXPECT_BAD_INPUT(Edited("[1, 2, 3]", "1, 2, 3"), "a.conf:7:", "shape: [a, b]");
  EXPECT_BAD_INPUT(Edited("\"tiny\"", "tiny"), "a.conf:1:", "in straight quotes");
  EXPECT_BAD_INPUT(Edited("\"tiny\"", "\"tiny"), "a.conf:1:", "not closed");
  EXPECT_BAD_INPUT(Edited("kSGD", "\"kSGD\""), "a.conf:4:", "without quotes");
  EXPECT_BAD_INPUT(Edited("\"train\"", R"("C:\data")"), "a.conf:7:", "backslash");
  EXPECT_BAD_INPUT(Edited("\"train\"", R"("data\train")"), "a.conf:7:", "backslash");
  EXPECT_BAD_INPUT(Edited("innerproduct_conf", "[my.conf]"), "a.conf:14:", "[my.conf]",
                   "author's own");
}

TEST(JobTest, RefusesWhatIsPastALimit) {
  EXPECT_BAD_INPUT(Job(Source(std::string(kMaxTextBytes + 1, ' '))), "limit of 4.0 MiB");
  EXPECT_BAD_INPUT(Job(ReadJobFile("/dev/zero")), "limit of 4.0 MiB");
  std::string layers;
  for (int i = 0; i <= kMaxLayers; ++i) layers += "layer{}";
  EXPECT_BAD_INPUT(Job(Source("neuralnet{" + layers + "}")), "limit of 10000 layers");
}

TEST(JobTest, NamesAFileThatCannotBeRead) {
  const TempDir folder;
  EXPECT_BAD_INPUT(ReadJobFile(folder / "absent.conf"), "absent.conf", "No such file");
  EXPECT_BAD_INPUT(ReadJobFile(folder.path()), "Is a directory");
  EXPECT_BAD_INPUT(Job(ReadJobFile(folder.Write("empty.conf", ""))), "empty.conf", "no layers");
}

TEST(JobPatchTest, MergesBlocksAndReplacesLists) {
  const Job job = Patched({"updater { momentum: 0.5 } gpu: 3", "seed: 18446744073709551615",
                           "updater { learning_rate { base_lr: 0.123456789 } }"});
  const UpdaterProto& updater = job.proto().updater();
  EXPECT_EQ(updater.type(), kSGD);
  EXPECT_EQ(updater.momentum(), 0.5F);
  EXPECT_EQ(updater.learning_rate().base_lr(), 0.123456789F);
  EXPECT_EQ(job.proto().seed(), UINT64_MAX);
  ASSERT_EQ(job.proto().gpu_size(), 1);
  EXPECT_EQ(job.proto().gpu(0), 3);
  EXPECT_EQ(job.Where(updater, "momentum"), "--set");
  EXPECT_EQ(job.Where(updater, "type"), "jobs/a.conf:4");
  EXPECT_EQ(job.Where(updater), "jobs/a.conf:4");
  EXPECT_EQ(Patched({"gpu: []"}).proto().gpu_size(), 0);
  EXPECT_BAD_INPUT(Patched({"train_step: 3"}), "--set: ", "mean 'train_steps'");
  EXPECT_BAD_INPUT(Patched({"updater.momentum: 3"}), "--set: ", "updater { field: value }");
}

TEST(JobPatchTest, ALayerMergesIntoAllOfItsName) {
  const Job job = WithLayer(R"(name: "data" store_conf { batchsize: 7 })");
  ASSERT_EQ(job.proto().neuralnet().layer_size(), 4);
  EXPECT_EQ(BatchSize(LayerAt(job, 0)), 7);
  EXPECT_EQ(BatchSize(LayerAt(job, 1)), 7);
  EXPECT_EQ(LayerAt(job, 0).store_conf().shape_size(), 3);
  EXPECT_EQ(LayerAt(WithLayer(R"(name: "dense" param { name: "v" })"), 2).param_size(), 1);
}

TEST(JobPatchTest, IncludeOrExcludeSelectsOneLayer) {
  for (const std::string& text : {std::string(kJobText), ExcludingText()}) {
    for (const std::string selector :
         {R"(name: "data" include: kTest)", R"(name: "data" exclude: kTrain)", "include: kTest"}) {
      const Job job = WithLayer(selector + R"( store_conf { path: "new" })", text);
      EXPECT_EQ(LayerAt(job, 0).store_conf().path(), "train");
      EXPECT_EQ(LayerAt(job, 1).store_conf().path(), "new");
      EXPECT_EQ(LayerAt(job, 1).include_size() + LayerAt(job, 1).exclude_size(), 1);
    }
  }
}

TEST(JobPatchTest, AddsALayerOnlyIfItHasAType) {
  const Job job = WithLayer(R"(name: "data" type: kInput include: kVal
                               store_conf { batchsize: 1 shape: 6 })");
  EXPECT_EQ(job.Where(LayerAt(job, 4)), "--set");
  EXPECT_EQ(EvaluationSteps(job, kVal), 0);
  EXPECT_BAD_INPUT(WithLayer(R"(name: "dens" unroll_len: 1)"), "--set: ", "mean 'dense'");
  EXPECT_BAD_INPUT(WithLayer(R"(name: "data" include: kVal unroll_len: 1)"), "in the phases");
  EXPECT_BAD_INPUT(WithLayer("unroll_len: 1"), "needs a name");
}

TEST(JobPatchTest, RefusesToChangeMoreOrLessThanItSays) {
  EXPECT_BAD_INPUT(WithLayer(R"(name: "data" store_conf { path: "x" })"), "2 layers", "include");
  EXPECT_BAD_INPUT(WithLayer(R"(name: "dense" include: kTest unroll_len: 1)"), "serves training");
  EXPECT_BAD_INPUT(WithLayer(R"(name: "dense" include: kTrain)"), "nothing is set");
}

TEST(JobPatchTest, OptionsWinOverPatches) {
  JobSource source = Source();
  source.patches = {"train_steps: 1 cluster { workspace: \"x\" }"};
  source.steps = 3;
  source.batch = 9;
  source.workspace = "é \" } name: \"\\";
  const Job job(source);
  EXPECT_EQ(job.proto().train_steps(), 3);
  EXPECT_EQ(BatchSize(LayerAt(job, 0)), 9);
  EXPECT_EQ(BatchSize(LayerAt(job, 1)), 5);
  EXPECT_EQ(job.workspace(), *source.workspace);
  source.batch = 0;
  EXPECT_BAD_INPUT(Job{source}, "--batch: ", "at least 1");
  source.steps = -1;
  EXPECT_BAD_INPUT(Job{source}, "--steps: ", "at least 0");
}

TEST(JobPatchTest, BatchAppliesToEveryKindOfInput) {
  for (const std::string input : {"type: kCharRNN char_rnn_conf { batchsize: 2 }",
                                  "type: kDummy dummy_conf { input: true shape: [2, 3] }",
                                  "user_type: \"mine\" store_conf { batchsize: 2 }"}) {
    JobSource source = Source("neuralnet { layer { name: \"in\" " + input + " } }");
    EXPECT_EQ(BatchSize(LayerAt(Job(source), 0)), 2) << input;
    source.batch = 9;
    EXPECT_EQ(BatchSize(LayerAt(Job(source), 0)), 9) << input;
  }
}

TEST(JobTest, TheDefaultWorkspaceIsOneFolderHere) {
  EXPECT_EQ(Job(Source()).workspace(), "./tiny");
  EXPECT_EQ(Edited("name: \"tiny\"", "").workspace(), "./a");
  EXPECT_EQ(Edited("tiny", "..").workspace(), "./_.");
  EXPECT_EQ(Edited("tiny", "/etc/../x").workspace(), "./_etc_.._x");
}

TEST(JobTest, FindsInputsBesideTheJob) {
  const TempDir folder;
  const fs::path beside = folder.Write("only-beside-the-job", "");
  const Job job(ReadJobFile(folder.Write("a.conf", kJobText)));
  EXPECT_EQ(job.ResolveInput("only-beside-the-job"), beside);
  EXPECT_EQ(job.ResolveInput("."), ".");
  EXPECT_EQ(job.ResolveInput("nowhere-at-all"), "nowhere-at-all");
}

TEST(JobValidationTest, RefusesValuesOutOfRange) {
  EXPECT_BAD_INPUT(Edited("steps: 10", "steps: -1"), "a.conf:2: train_steps must be at least 0");
  EXPECT_BAD_INPUT(Edited("0.1", "nan"), "a.conf:4: base_lr must be a finite number");
  EXPECT_BAD_INPUT(Edited("0.1", "1e40"), "a.conf:4: base_lr must be a finite number");
  EXPECT_BAD_INPUT(Edited("batchsize: 5", "batchsize: 0"), "a.conf:9: layer 'data': batchsize");
  EXPECT_BAD_INPUT(Edited("batchsize: 4", "batchsize: 2147483647"), "a.conf:7:", "add up");
  EXPECT_BAD_INPUT(Edited("[1, 2, 3]", "[1, -2]"), "a.conf:7:", "shape must be at least 1, not -2");
  const std::map<std::string, std::string> layer_faults = {
      {"dropout_conf { dropout_ratio: 1 }", "below 1"},
      {"lrn_conf { local_size: 4 }", "odd"},
      {"pooling_conf { stride: 0 }", "stride must be at least 1"},
      {"partition_dim: -1", "0 (by batch) or 1"},
      {"partition_dim: 2", "0 (by batch) or 1"},
      {"param { init { low: 2 } }", "low 2 is above high 1"}};
  for (const auto& fault : layer_faults) {
    EXPECT_BAD_INPUT(WithLayer("name: \"dense\" " + fault.first), "--set: layer 'dense'",
                     fault.second);
  }
  EXPECT_BAD_INPUT(Patched({"cluster { nserver_groups: 0 }"}), "at least 1");
  EXPECT_BAD_INPUT(Patched({"cluster { nserver_groups: 2 }"}), "must divide");
  EXPECT_BAD_INPUT(Patched({"cluster { batch_shards: 7 }"}), "the 6 rows");
  EXPECT_BAD_INPUT(Patched({"updater { clip_low: 1 }"}), "above clip_high");
  EXPECT_NO_THROW(Patched({"updater { clip_low: -inf clip_high: 1 }"}));
}

TEST(JobValidationTest, EnforcesRequiredSettings) {
  EXPECT_BAD_INPUT(Edited("kInnerProduct", "kLSTM"), "a.conf:10:", "lstm_conf { dim_hidden");
  // The data gives the size of what feeds a loss.
  EXPECT_NO_THROW(Edited("kInnerProduct", "kConvolution"));
  EXPECT_BAD_INPUT(Edited("batchsize: 5", ""), "a.conf:9:", "store_conf { batchsize");
  EXPECT_BAD_INPUT(Edited("type: kInnerProduct", ""), "a.conf:10:", "needs a type");
  EXPECT_BAD_INPUT(Edited("kFixed", "kStep"), "a.conf:4:", "step_conf { change_freq");
  EXPECT_BAD_INPUT(Edited("kFixed", "kStep step_conf { change_freq: 0 }"), "at least 1");
  EXPECT_BAD_INPUT(Edited("kFixed", "kFixedStep fixedstep_conf { step: [0, 5] step_lr: 1 }"),
                   "2 of step and 1 of step_lr");
  EXPECT_BAD_INPUT(Edited("kFixed", "kFixedStep fixedstep_conf { step: [5, 0] step_lr: [1, 2] }"),
                   "rising order");
  EXPECT_NO_THROW(Edited("path: \"train\"", ""));
}

TEST(JobValidationTest, ChecksNamesAndSourcesInEachPhase) {
  EXPECT_BAD_INPUT(Edited("include: kTest", ""), "a.conf:8:", "kTrain already", "a.conf:6");
  EXPECT_BAD_INPUT(Edited("include: kTest", "exclude: kTrain"), "both include", "a.conf:6");
  EXPECT_BAD_INPUT(Edited("srclayers: \"dense\"", "srclayers: \"dnese\""),
                   "a.conf:17:", "mean 'dense'");
  EXPECT_BAD_INPUT(Patched({"validate_steps: 1"}), "a.conf:13:", "left out of phase kVal",
                   "validate_steps: 0");
}

TEST(JobValidationTest, SkipsAPhaseThatCannotRun) {
  EXPECT_NO_THROW(Patched({"test_steps: 0"}, Replaced(kJobText, "batchsize: 5", "")));
  const Job only_tests(Source(R"(neuralnet {
      layer { name: "data" type: kInput include: kTest store_conf { batchsize: 1 shape: 1 } }
      layer { name: "out" type: kReLU srclayers: "data" } })"));
  EXPECT_BAD_INPUT(ValidatePhase(only_tests, kTrain), "left out of phase kTrain");
}

TEST(JobValidationTest, RefusesWhatIsOutOfScopeByName) {
  for (const std::string type : {"kShardData", "kLMDBData", "kLabel", "kMnist", "kRGBImage"}) {
    EXPECT_BAD_INPUT(Edited("kInnerProduct", type), "a.conf:12:", type + " was deprecated");
  }
  EXPECT_BAD_INPUT(Edited("path: \"test\"", "backend: \"hdfsfile\""), "a.conf:9:", "HDFS");
  EXPECT_BAD_INPUT(Edited("\"train\"", "\"hdfs://node/train\""), "a.conf:7:", "HDFS");
}

TEST(JobPhasesTest, AnInputOfItsOwnMakesAPhase) {
  for (const std::string& text : {std::string(kJobText), ExcludingText()}) {
    const Job job(Source(text));
    EXPECT_EQ(job.Layers(kTest).size(), 3U);
    EXPECT_EQ(job.Layers(kTest).front(), &LayerAt(job, 1));
    EXPECT_EQ(EvaluationSteps(job, kTest), 0);
    EXPECT_EQ(EvaluationSteps(job, kVal), std::nullopt);
  }
  EXPECT_EQ(EvaluationSteps(Patched({"test_steps: 7"}), kTest), 7);
  EXPECT_EQ(EvaluationSteps(Patched({"test_steps: 0"}), kTest), std::nullopt);
  const Job shared_input(Source(R"(neuralnet {
      layer { name: "data" type: kInput store_conf { batchsize: 1 shape: 1 } }
      layer { name: "out" type: kReLU srclayers: "data" include: kTest } })"));
  EXPECT_EQ(EvaluationSteps(shared_input, kTest), std::nullopt);
}

TEST(JobTest, ReadsSingasExamples) {
  const fs::path jobs = SharedDir() / "singa/jobs";
  if (!fs::exists(jobs)) GTEST_SKIP() << jobs << " is absent";
  const std::map<fs::path, std::string> refused = {{"rnnlm/job.conf", "author's own layers"},
                                                   {"mnist/rbm_job.conf", "older than SINGA 0.3"},
                                                   {"char-rnn/sample.conf", "lionet generate"}};
  int count = 0;
  for (const auto& entry : fs::recursive_directory_iterator(jobs)) {
    if (entry.path().extension() != ".conf") continue;
    ++count;
    const JobSource source = ReadJobFile(entry.path());
    const auto cause = refused.find(entry.path().lexically_relative(jobs));
    if (cause == refused.end()) {
      EXPECT_NO_THROW(Job{source}) << source.path;
    } else {
      EXPECT_BAD_INPUT(Job{source}, cause->second);
    }
  }
  EXPECT_EQ(count, 18);
}

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

TEST(SiteSettingsTest, TheFileWinsOverXdgWhichWinsOverHome) {
  const TempDir folder;
  const ScopedVariable conf("LIONET_CONF", folder / "lionet.conf");
  const ScopedVariable home("HOME", "/home/me");
  const ScopedVariable no_xdg("XDG_CACHE_HOME", "");
  EXPECT_EQ(ReadSiteSettings().cache_folder, "/home/me/.cache/lionet");
  const ScopedVariable xdg("XDG_CACHE_HOME", "/fast");
  folder.Write("lionet.conf", FileContents(SourceDir() / "conf/lionet.conf"));
  EXPECT_EQ(ReadSiteSettings().cache_folder, "/fast/lionet");
  folder.Write("lionet.conf", "cache_dir: \"/scratch\"");
  EXPECT_EQ(ReadSiteSettings().cache_folder, "/scratch");
  folder.Write("lionet.conf", "cache_dir: \"~/kernels\"");
  EXPECT_EQ(ReadSiteSettings().cache_folder, "/home/me/kernels");
  folder.Write("lionet.conf", "\ncachedir: \"/scratch\"");
  EXPECT_BAD_INPUT(ReadSiteSettings(), "lionet.conf:2:", "mean 'cache_dir'");
}

}  // namespace
}  // namespace lionet
