// Short job files: constants, blocks, and the names and sources that a file may leave out.
#include <gmock/gmock.h>

#include "base/text.h"
#include "job/job.h"
#include "job/limits.h"
#include "job/parse/formula.h"
#include "job/phases.h"
#include "support/errors.h"

namespace lionet {
namespace {

using testing::ElementsAre;

constexpr const char* kData =
    R"(layer { name: "data" type: kInput store_conf { batchsize: 2 shape: 3 } })";

Job Read(const std::string& text, std::vector<std::string> patches = {}) {
  JobSource source;
  source.path = "a.conf";
  source.text = text;
  source.patches = std::move(patches);
  return Job(source);
}

// `layers` start on the line after `before`, behind an input.
Job Net(const std::string& before, const std::string& layers,
        std::vector<std::string> patches = {}) {
  return Read(before + "\nneuralnet { " + kData + layers + " }", std::move(patches));
}

// "name<source,source" for each layer that has sources.
std::vector<std::string> Wires(const Job& job, Phase phase = kTrain) {
  std::vector<std::string> wires;
  for (const LayerProto* layer : job.Layers(phase)) {
    if (layer->srclayers_size() == 0) continue;
    wires.push_back(layer->name() + "<" +
                    Join({layer->srclayers().begin(), layer->srclayers().end()}, ","));
  }
  return wires;
}

const LayerProto& Named(const Job& job, const std::string& name) {
  const auto& layers = job.proto().neuralnet().layer();
  const auto found = std::ranges::find(layers, name, &LayerProto::name);
  if (found == layers.end()) throw std::out_of_range(name);
  return *found;
}

int Outputs(const Job& job, const std::string& name) {
  return Named(job, name).innerproduct_conf().num_output();
}

// Lines 1 to 8.
constexpr const char* kBlocks = R"(block dense(outputs, squash: true) {
  layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: $outputs } }
  if $squash { layer { type: kTanh } }
}
block residual(width) {
  use dense { name: "inner" outputs: $width }
  layer { name: "sum" type: kAdd srclayers: ["inner", $input] }
})";

TEST(FormulaTest, FollowsTheUsualPrecedence) {
  const auto of = [](const std::string& formula) {
    return NumberText(Evaluate(formula, [](std::string_view name) {
      return std::string(name == "n" ? "7" : "\"text\"");
    }));
  };
  EXPECT_EQ(of("1 + 2 * n - 3 - 4"), "8");
  EXPECT_EQ(of("(1 + 2) * -$n"), "-21");
  EXPECT_EQ(of("n / 2"), "3.5");
  EXPECT_EQ(of("n // 2 * 2 + n % 2"), "7");
  EXPECT_EQ(of("n > 1 && !(n <= 7) || n != 7"), "0");
  EXPECT_EQ(of("n == 1 ? 10 : n >= 7 ? 20 : 30"), "20");
  EXPECT_EQ(of("1e-2 / sqrt(4) * true"), "0.005");
  EXPECT_BAD_INPUT(of("1 / 0"), "no finite number");
  EXPECT_BAD_INPUT(of("2 n"), "an operator before 'n'");
  EXPECT_BAD_INPUT(of("2 *"), "at its end");
  EXPECT_BAD_INPUT(of("word + 1"), "word is \"text\"");
  EXPECT_BAD_INPUT(of(std::string(100000, '(')), "limit of 32");
  EXPECT_BAD_INPUT(of(std::string(100000, '-')), "limit of 32");
}

TEST(DefaultsTest, ALayerIsNamedByItsTypeAndReadsTheOneBefore) {
  const Job job = Net("", R"(layer { type: kReLU } layer { type: kReLU }
      layer { name: "relu2" type: kTanh } layer { type: kSoftmaxLoss } layer { type: kAccuracy })");
  EXPECT_THAT(Wires(job), ElementsAre("relu<data", "relu3<relu", "relu2<relu3",
                                      "softmaxloss<relu2,data", "accuracy<relu2,data"));
}

TEST(DefaultsTest, ATextsLabelsGoToTheLossAndNotToTheNextLayer) {
  const Job job = Read(R"(neuralnet { layer { name: "text" type: kCharRNN }
      layer { name: "in" type: kOneHot onehot_conf { vocab_size: 3 } }
      layer { name: "next" type: kRNNLabel } layer { type: kTanh } layer { type: kSoftmaxLoss } })");
  EXPECT_THAT(Wires(job), ElementsAre("in<text", "next<text", "tanh<in", "softmaxloss<tanh,next"));
}

TEST(DefaultsTest, TheLayerBeforeIsThatOfEachPhase) {
  for (const auto& [training, testing] : {std::pair("include: kTrain", "include: kTest"),
                                          std::pair("exclude: kTest", "exclude: kTrain")}) {
    const std::string input = " type: kInput store_conf { batchsize: 1 shape: 1 } }";
    const Job job =
        Read(std::string("neuralnet { layer { name: 'a' ") + training + input +
                 "layer { name: 'b' " + testing + input + "layer { type: kDropout " + training +
                 "}\nlayer { type: kReLU\nrelu_conf {\nnegative_slope: 1 } }" +
                 "layer { type: kTanh } }",
             {"neuralnet { layer { name: 'relu' frozen: true } }"});
    EXPECT_THAT(Wires(job), ElementsAre("dropout<a", "relu<dropout", "tanh<relu"));
    EXPECT_THAT(Wires(job, kTest), ElementsAre("relu<b", "tanh<relu"));
    const LayerProto& copy = *job.Layers(kTest)[1];
    EXPECT_TRUE(copy.frozen());
    EXPECT_EQ(job.Where(copy.relu_conf(), "negative_slope"), "a.conf:4");
  }
}

TEST(DefaultsTest, TheDataSizesTheLayerBeforeTheLoss) {
  const auto sized = [](const std::string& loss, const std::string& store) {
    return Outputs(Net("", "layer { name: 'head' type: kInnerProduct } layer { type: " + loss + "}",
                       {"neuralnet { layer { name: 'data' store_conf { " + store + " } } }"}),
                   "head");
  };
  EXPECT_EQ(sized("kSoftmaxLoss", "facts { class_name: ['a', 'b', 'c'] }"), 3);
  EXPECT_EQ(sized("kSigmoidLoss", "facts { class_name: ['no', 'yes'] }"), 1);
  EXPECT_EQ(sized("kEuclideanLoss", "target_column: ['x', 'y']"), 2);
  EXPECT_BAD_INPUT(Net("", "layer { type: kInnerProduct } layer { type: kReLU }"), "a.conf:2",
                   "innerproduct_conf { num_output");
}

TEST(BlocksTest, NamesNestAndSourcesAreFoundFromTheInsideOut) {
  const Job job = Net(kBlocks, R"(use residual { name: "stage" repeat: 2 width: $(3 + index) }
      use dense { outputs: 5 squash: false }
      use dense { name: "side" srclayers: "stage.0" outputs: 1 }
      layer { name: "end" type: kAdd srclayers: ["stage", "side.fc"] })");
  EXPECT_THAT(Wires(job),
              ElementsAre("stage.0.inner.fc<data", "stage.0.inner.tanh<stage.0.inner.fc",
                          "stage.0.sum<stage.0.inner.tanh,data", "stage.1.inner.fc<stage.0.sum",
                          "stage.1.inner.tanh<stage.1.inner.fc",
                          "stage.1.sum<stage.1.inner.tanh,stage.0.sum", "fc<stage.1.sum",
                          "side.fc<stage.0.sum", "side.tanh<side.fc", "end<stage.1.sum,side.fc"));
  EXPECT_EQ(Outputs(job, "stage.0.inner.fc"), 3);
  EXPECT_EQ(Outputs(job, "stage.1.inner.fc"), 4);
}

TEST(BlocksTest, AnInputThatIsPassedOnStaysThatOfItsOwnBlock) {
  const Job job = Net(R"(block join(other) { layer { type: kAdd srclayers: [$input, $other] } }
      block outer { layer { type: kReLU } use join { other: $input } })",
                      "use outer { name: 'x' } use outer { repeat: 0 } layer { type: kTanh }");
  EXPECT_THAT(Wires(job), ElementsAre("x.relu<data", "x.add<x.relu,data", "tanh<x.add"));
}

TEST(BlocksTest, AnArgumentIsAnyValue) {
  const Job job = Net(R"(block any(kind, shape, start, n: -2, label: "l$n") {
      layer { name: '$(label)_$$$(1 - n)' type: $kind reshape_conf { shape: $shape }
              param { name: "w" init $start } param { share_from: "w" } } })",
                      "use any { name: 'a' kind: kReshape, shape: [3, -1] start { low: -1e-3 } }");
  const LayerProto& layer = Named(job, "a.l-2_$3");
  EXPECT_EQ(layer.type(), kReshape);
  EXPECT_THAT(layer.reshape_conf().shape(), ElementsAre(3, -1));
  EXPECT_EQ(layer.param(0).init().low(), -1e-3F);
  EXPECT_EQ(layer.param(0).name(), "a.w");
  EXPECT_EQ(layer.param(1).share_from(), "a.w");
}

TEST(BlocksTest, LayersTakeTheSettingsOfTheirUse) {
  const Job job = Net(
      kBlocks, "use residual { name: 'r' width: 3 frozen: true include: kTrain partition_dim: 1 }");
  const LayerProto& layer = Named(job, "r.inner.fc");
  EXPECT_TRUE(layer.frozen());
  EXPECT_EQ(layer.partition_dim(), 1);
  EXPECT_FALSE(InPhase(layer, kTest));
}

TEST(BlocksTest, SetReachesConstantsAndLayers) {
  const auto with = [](const std::string& patch) {
    return Net(std::string(kBlocks) + " let width: 3 let twice: $(2 * width)",
               "use dense { name: 'h' repeat: 2 outputs: $twice }", {patch});
  };
  EXPECT_EQ(Outputs(with("seed: 1"), "h.1.fc"), 6);
  const Job wider = with("let width: 5 seed: 9");
  EXPECT_EQ(Outputs(wider, "h.1.fc"), 10);
  EXPECT_EQ(wider.proto().seed(), 9U);
  const Job one =
      with("neuralnet { layer { name: 'h.1.fc' innerproduct_conf { num_output: 1 } } }");
  EXPECT_EQ(Outputs(one, "h.0.fc"), 6);
  EXPECT_EQ(Outputs(one, "h.1.fc"), 1);
  const Job many = with("neuralnet { layer { name: 'h*.f*' frozen: true } }");
  EXPECT_TRUE(Named(many, "h.0.fc").frozen() && Named(many, "h.1.fc").frozen());
  EXPECT_FALSE(Named(many, "h.0.tanh").frozen());
  EXPECT_BAD_INPUT(with("let widht: 5"), "--set", "mean 'width'");
  EXPECT_BAD_INPUT(with("neuralnet { layer { name: 'h' frozen: true } }"), "--set", "\"h.*\"");
  EXPECT_BAD_INPUT(with("neuralnet { use dense { outputs: 1 } }"), "--set", "only the job file");
}

TEST(BlocksTest, TextOutsideBlocksStaysText) {
  const std::string odd = "$HOME/$(x) use y { # let z";
  const Job job = Net(std::string(kBlocks) + " name: '" + odd + "' # $gone", "",
                      {"cluster { workspace: '" + odd + "' }"});
  EXPECT_EQ(job.proto().name(), odd);
  EXPECT_EQ(job.workspace(), odd);
}

TEST(BlocksTest, ErrorsNameTheUsersOwnLines) {
  const auto use = [](const std::string& text) { return Net(kBlocks, "\n" + text); };
  EXPECT_BAD_INPUT(use("use residual { name: 'r' width: 0 }"),
                   "a.conf:2 (used at line 6, from line 10): layer 'r.inner.fc': num_output");
  EXPECT_BAD_INPUT(use("use dense { repeat: 2 outputs: 1.5 }"),
                   "a.conf:2 (used at line 10):", "whole number, not 1.5");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 }\nlayer { tpye: kReLU }"), "a.conf:11:", "'type'");
  EXPECT_BAD_INPUT(use("use dnese { }"), "a.conf:10:", "mean 'dense'");
  EXPECT_BAD_INPUT(use("use dense {\noutput: 1 }"), "a.conf:11:", "mean 'outputs'");
  EXPECT_BAD_INPUT(use("use dense { }"), "a.conf:10:", "needs the argument outputs");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 outputs: 2 }"), "a.conf:10:", "twice");
  EXPECT_BAD_INPUT(use("use dense { outputs = 1 }"), "a.conf:10:", "outputs: value");
  EXPECT_BAD_INPUT(use("use dense { outputs: $wide }"), "a.conf:10:", "$wide");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 squash: 'no' }"), "a.conf:3 (used at line 10):");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 repeat: -1 }"), "a.conf:10:", "repeat must");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 srclayers: 'dat' }"), "line 10", "mean 'data'");
  EXPECT_BAD_INPUT(use("use dense { outputs: 1 } use dense { outputs: 1 }"), "already has a layer");
  EXPECT_BAD_INPUT(use("use dense(1)"), "a.conf:10:", "expected '{'");
  EXPECT_BAD_INPUT(use("layer: [{ type: kReLU }]"), "a.conf:10:", "not in a list");
  EXPECT_BAD_INPUT(Read("\nblock a { layer { }"), "a.conf:2:", "never closed");
  EXPECT_BAD_INPUT(Read("block a(name) { }"), "a.conf:1:", "rename the argument");
  EXPECT_BAD_INPUT(Read("let a: 1\nlet a: 2"), "a.conf:2:", "already");
  EXPECT_BAD_INPUT(Net("block none { }",
                       "use none { name: 'n' srclayers: 'n' } "
                       "layer { type: kReLU srclayers: 'n' }"),
                   "circle");
}

TEST(BlocksTest, NoCutOfAFileDoesWorseThanARefusal) {
  const std::string text = std::string(kBlocks) + " let w: 3 neuralnet { " + kData +
                           "use residual { name: \"r$w\" repeat: 2 width: $(w + 1) } }";
  int refused = 0;
  for (size_t cut = 0; cut < text.size(); ++cut) {
    for (const std::string& damaged : {text.substr(0, cut), std::string(text).erase(cut, 1)}) {
      try {
        Read(damaged);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::StartsWith("a.conf")) << damaged;
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, std::ssize(text));
}

TEST(BlocksTest, WhatHasNoEndOrIsPastALimitIsRefused) {
  EXPECT_BAD_INPUT(Net("block a { use b { } }\nblock b { use a { } }", "use a { }"),
                   "a.conf:2 (used at line 1, from line 3)", "'a' uses itself");
  std::string chain = "block b0 { }";
  for (int i = 1; i <= kMaxNesting; ++i) {
    chain += " block b" + std::to_string(i) + " { use b" + std::to_string(i - 1) + " { } }";
  }
  EXPECT_NO_THROW(Net(chain, "use b31 { }"));
  EXPECT_BAD_INPUT(Net(chain, "use b32 { }"), "limit of 32 levels");
  EXPECT_BAD_INPUT(Net(kBlocks, "use dense { outputs: 1 repeat: 5000 }"), "limit of 10000 layers");
  EXPECT_BAD_INPUT(Net(kBlocks, "use dense { outputs: 1 name: '" + std::string(255, 'x') + "' }"),
                   "limit of 256 bytes");
}

}  // namespace
}  // namespace lionet
