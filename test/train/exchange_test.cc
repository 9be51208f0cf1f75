// What the ways of exchanging tell the driver, and what they have a worker's device do in a step.
#include "train/exchange/exchange.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "graph/graph_runner.h"
#include "net/net_runner.h"
#include "support/devices.h"
#include "train/exchange/continuations.h"
#include "train/exchange/tensor_links.h"
#include "train/state/snapshots.h"
#include "train/worker/fit.h"
#include "train/worker/worker.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Calls = std::vector<std::string>;

Job JobWith(const std::string& cluster, const std::string& net_settings = "") {
  return TestJob("cluster { " + cluster + " } neuralnet { " + net_settings + R"(
      layer { name: "data" type: kInput store_conf { batchsize: 6 shape: 4 } }
      layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 8 } }
      layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 3 } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] } })");
}

Supervision SupervisionOf(const Job& job, const Topology& topology) {
  return TrainingPlan(job, {Task::kBench, topology}).exchange().supervision();
}

TEST(SupervisionTest, ServersHoldTheStateThatAJobResumesFrom) {
  const Supervision lone = SupervisionOf(JobWith(""), {});
  EXPECT_THAT(lone.copies, ElementsAre(ElementsAre(0)));
  EXPECT_THAT(lone.resumable, IsEmpty());
  const Supervision served = SupervisionOf(JobWith(""), {3, 2, 2});
  EXPECT_THAT(served.leaders, ElementsAre(0, 1));  // The third worker is a spare.
  EXPECT_THAT(served.copies, ElementsAre(ElementsAre(3, 4)));
  EXPECT_THAT(served.resumable, ElementsAre(3, 4));
  EXPECT_FALSE(served.workers_drift);
}

TEST(SupervisionTest, SplitLayersAreAPartOfTheState) {
  const Supervision split = SupervisionOf(JobWith("", "partition_dim: 1"), {2, 1, 2});
  EXPECT_THAT(split.copies, ElementsAre(testing::IsSupersetOf({0, 1})));
  EXPECT_THAT(split.resumable, IsEmpty());
}

TEST(SupervisionTest, GroupsThatTrainApartHaveAStateOnlyWhenTheyMeet) {
  const Topology groups{.workers = 2, .worker_groups = 2, .server_groups = 2};
  const Supervision hogwild = SupervisionOf(JobWith("nworker_groups: 2"), groups);
  EXPECT_EQ(hogwild.state_period, 1);
  EXPECT_THAT(hogwild.resumable, ElementsAre(0, 1));
  const Supervision local =
      SupervisionOf(JobWith("nworker_groups: 2 local_sgd { steps: 7 }"), groups);
  EXPECT_EQ(local.state_period, 7);
  EXPECT_THAT(local.resumable, IsEmpty());
  EXPECT_TRUE(hogwild.workers_drift && local.workers_drift);
}

// The CPU, with a record of what the host asks of it.
class RecordingBackend final : public Backend {
 public:
  explicit RecordingBackend(Calls& calls) : calls_(calls) {}

  const DeviceInfo& info() const override { return cpu_->info(); }
  std::set<DType> dtypes() const override { return cpu_->dtypes(); }
  std::unique_ptr<Kernel> Prepare(const Signature& signature) override {
    return cpu_->Prepare(signature);
  }
  Allocation Allocate(uint64_t bytes) override { return cpu_->Allocate(bytes); }
  void Upload(std::span<const std::byte> from, Buffer to) override {
    calls_.emplace_back("upload");
    cpu_->Upload(from, to);
  }
  void Download(Buffer from, std::span<std::byte> to) override {
    calls_.emplace_back("download");
    cpu_->Download(from, to);
  }
  void Copy(Buffer from, Buffer to) override { cpu_->Copy(from, to); }
  void Finish() override { calls_.emplace_back("finish"); }
  Action Capture(Action enqueue) override {
    return [this, enqueue] {
      calls_.emplace_back("launch");
      enqueue();
    };
  }

 private:
  Calls& calls_;
  std::unique_ptr<Backend> cpu_ = OpenDevice(ChooseDevice("cpu").device, {});
};

// Worker 0 of a benchmark, whose messages come back to itself, unread.
struct FirstWorker {
  FirstWorker(const std::string& cluster, const Topology& topology)
      : job(JobWith(cluster)), plan(job, {Task::kBench, topology}) {
    endpoint.Connect(1, endpoint.Listen());
    own = worker.PrepareToLoad(false).back().version;
    device.Write(UniformFloats(static_cast<int64_t>(own.size / sizeof(float)), 1), own);
    worker.Begin(0);
    worker.Train(1);  // It uploads the data too.
  }

  Calls StepsUntil(int64_t end_step) {
    calls.clear();
    worker.Train(end_step);
    return calls;
  }

  Job job;
  TrainingPlan plan;
  Calls calls;
  Device device{std::make_unique<RecordingBackend>(calls)};
  Endpoint endpoint{wire::Ticket()};
  Outbox outbox{endpoint};
  Continuations continuations{device.backend()};
  ProcessContext context{plan,  0,         device,  endpoint, outbox,     continuations,
                         links, snapshots, clipper, true,     [](bool) {}};
  TensorLinks links{context, {}, {}};
  Snapshots snapshots{context};
  Clipper clipper{context};
  Worker worker{context};
  Buffer own;
};

TEST(StepTest, ALoneWorkersStepIsOneUploadAndOneLaunch) {
  FirstWorker lone("", {});
  const std::vector<float> before = lone.device.Read(lone.own);
  EXPECT_THAT(lone.StepsUntil(3), ElementsAre("upload", "launch", "upload", "launch", "finish"));
  EXPECT_NE(lone.device.Read(lone.own), before);
}

TEST(FootprintTest, ADryRunCountsEachGradientThatWaitsForItsSibling) {
  const Job job = JobWith("");
  for (const auto& [shards, gradients] : {std::pair(1, 1), {2, 2}, {3, 2}, {6, 3}}) {
    const TrainingPlan plan(job, {Task::kBench, {.batch_shards = shards}});
    EXPECT_EQ(WorkerFootprint(plan, 0, AnyDevice(false, 1 << 20), Precision::kFp32).parameters,
              plan.table().BlockSize({0}) * sizeof(float) * (plan.slots() + gradients));
  }
}

TEST(ShardIndexTest, FindsWhatAScanOfAllParametersDoes) {
  const Job job = JobWith("", "partition_dim: 1");
  const TrainingPlan plan(job, {Task::kBench, {2, 0, 2}});
  for (const auto& [group, size] : plan.table().block_sizes()) {
    for (int64_t first = 0; first < size; ++first) {
      const Range floats{first, first + 1 + first * 7 % 150};
      std::vector<Range> scanned;
      for (const Parameter& parameter : plan.table().parameters()) {
        for (const Shard& shard : parameter.shards) {
          const Range overlap = shard.Overlap(group, floats);
          if (overlap.size() > 0) scanned.push_back(overlap);
        }
      }
      std::vector<Range> found;
      for (const auto& entry : plan.shards().Within(group, floats)) found.push_back(entry.floats);
      ASSERT_EQ(found, scanned) << first;
    }
  }
}

}  // namespace
}  // namespace lionet
