#include "train/state/state_io.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "net/net_runner.h"
#include "store/checkpoint.h"
#include "support/files.h"

namespace lionet {
namespace {

// Filters, which blocks hold in another order than files; an initialiser that makes only whole
// parameters; and a frozen layer.
constexpr const char* kJob = R"(
    updater { type: kAdam learning_rate { type: kFixed } }
    neuralnet {
      partition_dim: 1
      layer { name: "data" type: kInput store_conf { batchsize: 2 shape: [3, 6, 6] } }
      layer { name: "conv" type: kConvolution convolution_conf { num_filters: 7 kernel: 3 }
              param { init { type: kGaussian } } }
      layer { name: "base" type: kInnerProduct frozen: true innerproduct_conf { num_output: 9 } }
      layer { name: "head" type: kInnerProduct innerproduct_conf { num_output: 5 }
              param { init { type: kOrthogonal } } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["head", "data"] } })";

class StateIoTest : public testing::TestWithParam<int> {
 protected:
  // Each block in ranges of a size that cuts filters and rows anywhere.
  std::vector<BlockRange> Ranges() const {
    constexpr int64_t kSize = 11;
    std::vector<BlockRange> ranges;
    for (const auto& [group, size] : plan_.table().block_sizes()) {
      for (int64_t first = 0; first < size; first += kSize) {
        ranges.push_back({group, 0, {first, std::min(size, first + kSize)}});
      }
    }
    return ranges;
  }

  Job job_ = TestJob(kJob);
  TrainingPlan plan_{job_, {Task::kBench, {.workers = GetParam(), .batch_shards = 1}}};
  TempDir dir_;
};

TEST_P(StateIoTest, RangesInitializeWriteAndReadAsWholeParametersDo) {
  TensorSource contents;
  for (const StateTensor& tensor : StateTensors(plan_)) {
    contents.tensors[tensor.name].shape = tensor.parameter->spec.shape;
  }
  const CheckpointDraft draft(dir_ / "a.safetensors", contents);
  const StateIo fresh(plan_, FileTensors());
  const StateIo stored(plan_, draft.tensors());
  for (const BlockRange& range : Ranges()) {
    std::vector<float> initial(range.floats.size());
    std::vector<float> read(initial.size(), 1);
    fresh.Read(range, initial);
    stored.Write(range, initial);
    stored.Read(range, read);
    ASSERT_EQ(read, initial);
  }
  for (const Parameter& parameter : plan_.table().parameters()) {
    std::vector<float> whole(ElementCount(parameter.spec.shape));
    std::vector<float> written(whole.size());
    Initialize(job_, parameter, whole);
    draft.tensors().at(parameter.name).Read(0, written);
    EXPECT_EQ(written, whole) << parameter.name;
  }
}

TEST_P(StateIoTest, AFrozenParameterLiesApartAndHasNoUpdaterState) {
  for (const StateTensor& tensor : StateTensors(plan_)) {
    const bool frozen = tensor.parameter->name.starts_with("base.");
    EXPECT_FALSE(frozen && tensor.slot > 0) << tensor.name;
    for (const Shard& shard : tensor.parameter->shards) EXPECT_EQ(shard.group.frozen, frozen);
  }
}

INSTANTIATE_TEST_SUITE_P(Workers, StateIoTest, testing::Values(1, 3));

}  // namespace
}  // namespace lionet
