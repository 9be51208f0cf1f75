// The form in which workers that multiply in bfloat16 hold the weights, and its cuts.
#include "train/weight_layout.h"

#include <gmock/gmock.h>

#include "base/dtype.h"
#include "graph/graph_runner.h"
#include "net/net_runner.h"
#include "train/buckets.h"
#include "train/worker/fit.h"

namespace lionet {
namespace {

// The table is also the head. The matrices are of odd numbers of grains, and not of whole ones.
Job TiedJob(const std::string& settings = "", int depth = 2) {
  return TestJob(settings + fmt::format("let depth: {}", depth) + R"(
      block dense {
        layer { name: "up" type: kInnerProduct innerproduct_conf { num_output: 53 } }
        layer { name: "down" type: kInnerProduct innerproduct_conf { num_output: 20 } }
      }
      neuralnet {
        layer { type: kText store_conf { shape: 2 batchsize: 4 } }
        layer { type: kEmbedding embedding_conf { vocab_size: 9 feature_dim: 20 }
                param { name: "table" } }
        use dense { repeat: $depth }
        layer { type: kInnerProduct innerproduct_conf { num_output: 9 bias_term: false }
                param { share_from: "table" } }
        layer { type: kSoftmaxLoss } })");
}

constexpr Topology kNarrow{
    .workers = 4, .batch_shards = 4, .narrow_weights = true, .product_type = DType::kBfloat16};

class WeightLayoutTest : public EachDeviceTest {};

TEST_P(WeightLayoutTest, BucketsRoundJustTheMatricesThatOnlyProductsRead) {
  const Job job = TiedJob();
  const TrainingPlan plan(job, {Task::kBench, kNarrow});
  const WeightLayout& layout = plan.weight_layout();
  const int64_t size = plan.table().BlockSize({kServers});
  Device device = OpenTestDevice(GetParam());
  const std::vector<float> floats = UniformFloats(size, 1);
  const Buffer master = UploadBlocks(device, {floats})[0];
  std::vector<std::byte> copy(layout.Bytes({kServers}, {0, size}).size());
  for (const Bucket& bucket : plan.buckets().trained()) {
    const Buffer published = device.Allocate(bucket.bytes.size());
    Program(device, layout.ConversionGraph(bucket.floats))
        .Enqueue({Floats(master, bucket.floats.first, bucket.floats.size()), published});
    device.backend().Download(published, {&copy.at(bucket.bytes.first), published.size});
  }
  for (const Parameter& parameter : plan.table().parameters()) {
    const Shard& shard = parameter.shards[0];
    const bool narrow = shard.shape.size() > 1 && parameter.name != "table";
    const DType type = narrow ? DType::kBfloat16 : DType::kFloat32;
    const int64_t count = ElementCount(shard.shape);
    std::vector<std::byte> expected(InfoOf(type).Bytes(count));
    Encode<float>(std::span(floats).subspan(shard.offset, count), type, expected.data());
    const int64_t first = layout.Bytes({kServers}, {shard.offset, shard.offset}).first;
    EXPECT_EQ(first % kAlignment, 0) << parameter.name;
    EXPECT_TRUE(std::ranges::equal(expected, std::span(copy).subspan(first, expected.size())))
        << parameter.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, WeightLayoutTest, testing::ValuesIn(DeviceKinds()),
                         WeightLayoutTest::Name);

TEST(BucketsTest, TheyTileTheBlockAndShareItOutEvenly) {
  const Job job = TiedJob("", 30);
  const TrainingPlan plan(job, {Task::kBench, kNarrow});
  std::vector<int64_t> loads(kNarrow.workers);
  int64_t end = 0;
  for (const ParameterUnit& unit : plan.buckets().units()) {
    EXPECT_EQ(plan.shards().Within(unit.group, unit.floats)[0].shard->offset, unit.floats.first);
    for (int64_t i = unit.buckets.first; i < unit.buckets.end; ++i) {
      const Bucket& bucket = plan.buckets()[i];
      EXPECT_EQ(std::exchange(end, bucket.floats.end), bucket.floats.first);
      loads.at(bucket.server) += bucket.floats.size();
    }
    EXPECT_EQ(end, unit.floats.end);
  }
  EXPECT_EQ(end, plan.table().BlockSize({kServers}));
  EXPECT_LT(std::ranges::max(loads), 1.1 * end / kNarrow.workers);
}

TEST(FootprintTest, UnderBfloat16AWorkerHoldsNarrowWeightsAndOnlySomeOfTheGradient) {
  const auto bytes_a_weight = [](const std::string& settings, bool narrow) {
    const Job job = TiedJob(settings, 100);
    Topology topology = kNarrow;
    topology.narrow_weights = narrow;
    const TrainingPlan plan(job, {Task::kBench, topology});
    const Footprint held = WorkerFootprint(plan, 0, AnyDevice(false, 1 << 30), Precision::kBf16);
    return static_cast<double>(held.parameters + held.batch) / plan.table().BlockSize({kServers});
  };
  const double narrow = bytes_a_weight("", true);
  EXPECT_LT(narrow, bytes_a_weight("", false) - 5);
  EXPECT_LT(bytes_a_weight("cluster { shard_parameters: true }", true), narrow - 1);
}

}  // namespace
}  // namespace lionet
