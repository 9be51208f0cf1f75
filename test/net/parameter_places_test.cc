// Which matrices are hidden, and how layers are counted.
#include <gmock/gmock.h>

#include "net/net_runner.h"

namespace lionet {
namespace {

using testing::ElementsAre;

std::string NetOf(const std::string& layers, const std::string& shape = "[4, 5, 5]") {
  return "neuralnet { layer { name: 'data' type: kInput store_conf { batchsize: 4 shape: " + shape +
         " } }" + layers + "layer { type: kSoftmaxLoss } }";
}

std::string Dense(const std::string& name, const std::string& more = "") {
  return "layer { name: '" + name + "' type: kInnerProduct innerproduct_conf { num_output: 6 }" +
         more + "}";
}

std::vector<std::string> Hidden(const std::string& job) {
  const NetRunner net(job);
  std::vector<std::string> names;
  for (const Parameter& parameter : net.plan().table().parameters()) {
    if (parameter.is_hidden_matrix) names.push_back(parameter.name);
  }
  return names;
}

// For each parameter that is called "weight".
std::vector<int> LayersAfter(const std::string& job) {
  const NetRunner net(job);
  std::vector<int> counts;
  for (const Parameter& parameter : net.plan().table().parameters()) {
    if (parameter.name.ends_with(".weight")) counts.push_back(parameter.layers_after);
  }
  return counts;
}

TEST(HiddenMatrixTest, IsNoHeadAndNoVector) {
  EXPECT_THAT(Hidden(NetOf("layer { name: 'conv' type: kConvolution convolution_conf { "
                           "num_filters: 3 } } layer { type: kBatchNorm }" +
                           Dense("a") + Dense("aside") + "layer { type: kSoftmaxLoss }" +
                           Dense("head", "srclayers: 'a'"))),
              ElementsAre("conv.weight", "a.weight"));
}

TEST(HiddenMatrixTest, MayComeBeforeAFrozenHead) {
  EXPECT_THAT(Hidden(NetOf(Dense("a") + Dense("head", "frozen: true"))), ElementsAre("a.weight"));
}

TEST(HiddenMatrixTest, IsNoTableEvenIfItAlsoMultiplies) {
  const std::string table =
      "layer { name: 'table' type: kEmbedding embedding_conf { vocab_size: 6 feature_dim: 6 } }";
  EXPECT_THAT(Hidden(NetOf(table + Dense("tied", "param { share_from: 'table.weight' }") +
                               Dense("a") + Dense("head"),
                           "1")),
              ElementsAre("a.weight"));
}

TEST(CountLayersTest, ANormBelongsToTheMatrixBeforeIt) {
  EXPECT_THAT(
      LayersAfter(NetOf(Dense("a") + "layer { type: kBatchNorm }" + Dense("b") + Dense("head"))),
      ElementsAre(2, 2, 1, 0));
}

TEST(CountLayersTest, ARoundIsOneLayerAndSoIsWhatLiesAroundThem) {
  EXPECT_THAT(LayersAfter(NetOf(Dense("stem") + Dense("more") + Dense("block.0.a") +
                                Dense("block.0.mlp.1") + Dense("block.1.a") +
                                "layer { type: kLayerNorm }" + Dense("head"))),
              ElementsAre(3, 3, 2, 2, 1, 0, 0));
}

}  // namespace
}  // namespace lionet
