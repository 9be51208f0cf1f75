// Messages, as a worker that hosts a server takes them, and as the driver does. An input is a
// series of headers, each after one byte for its length and one that chooses its frame.
// Instruments: src/train/roles.cc src/train/server/server.cc
// Instruments: src/train/exchange/parameter_server.cc src/train/exchange/tensor_links.cc
// Instruments: src/train/server/gradient_sum.cc
// Instruments: src/train/exchange/frames.cc src/train/exchange/clipper.cc src/driver/job_state.cc
// Instruments: src/driver/reports.cc src/driver/output_files.cc src/train/state/state_io.cc
// Instruments: src/train/state/snapshots.cc
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.h"
#include "driver/job_state.h"
#include "driver/output_files.h"
#include "driver/reports.h"
#include "fuzz/fuzz.h"
#include "train/roles.h"

namespace lionet {
namespace {

constexpr const char* kJob = R"(
    updater { type: kAdam clip_norm: 1 learning_rate { type: kFixed } }
    neuralnet {
      layer { name: "data" type: kInput store_conf { batchsize: 2 shape: 4 } }
      layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 3 } }
      layer { name: "out" type: kCSVOutput store_conf { path: "/dev/null" } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["fc", "data"] } })";

// A bucket is one grain: in float32, in bfloat16, and sizes that fit nothing.
constexpr std::array<size_t, 6> kFrameBytes = {256, 128, 0, 3, 12, 260};

wire::Setup TwoWorkers() {
  wire::Setup setup;
  setup.set_job_text(kJob);
  setup.set_task(static_cast<int>(Task::kBench));
  setup.set_workers(2);
  setup.set_batch_shards(2);
  setup.set_worker_groups(1);
  setup.set_server_groups(1);
  setup.set_device("cpu");
  setup.set_threads(1);
  return setup;
}

// As in a process or the driver, any exception is an error that is reported, or a halt.
template <typename Take>
void Survive(const Take& take) {
  try {
    take();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (...) {
    return;
  }
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::string all;
  std::vector<std::string> seeds;
  for (const char* text :
       {"state { holder: -1 count: 64 }", "snapshot { step: 1 floats: 64 }",
        "values { bucket: 1 } tensor { bytes: 256 }", "fetch { buckets: 0 }",
        "gradient { end_leaf: 1 } tensor { bytes: 256 bfloat16: true }",
        "sender: 1 gradient { first_leaf: 1 end_leaf: 2 } tensor { bytes: 256 }",
        "squares { parts: 1 sums: 2 }", "shared_memory { device_kind: 'cpu' sizes: 256 }",
        "values {} tensor { bytes: 256 allocation: 0 }", "taken: 0", "mapped: true",
        "order { kind: kSaveAt step: 1 }", "credit: 256", "activation { value: 3 }",
        "report { phase: 1 samples: 1 sums: [1, 2] }", "progress { samples: 1 sums: [1, 2] }",
        "rows { phase: 1 total: 1 }"}) {
    wire::Header header;
    google::protobuf::TextFormat::ParseFromString(text, &header);
    const std::string bytes = header.SerializeAsString();
    seeds.push_back(all += std::string{static_cast<char>(bytes.size()), '\0'} + bytes);
  }
  return seeds;
}

void Fuzz(std::string_view bytes) {
  static const Job kParsed(JobSource{"job", kJob, {}, {}, {}, {}});
  static const TrainingPlan kModel(kParsed, {Task::kBench, {.workers = 2, .batch_shards = 2}});
  const google::protobuf::LogSilencer quiet;
  std::optional<Roles> roles;  // It outlives the endpoint, whose frames may borrow its memory.
  Endpoint endpoint((wire::Ticket()));
  const wire::Address address = endpoint.Listen();  // All that it sends comes back to itself.
  for (const int process : {kDriver, 0, 1}) endpoint.Connect(process, address);
  roles.emplace(0, TwoWorkers(), 0, endpoint);
  SnapshotCollector collector(kModel, 0);
  Reports reports(kModel);
  OutputFiles outputs(kModel);
  while (bytes.size() > 2) {
    const std::string_view text = bytes.substr(2, static_cast<uint8_t>(bytes[0]));
    Message message{{}, Frame(kFrameBytes[static_cast<uint8_t>(bytes[1]) % kFrameBytes.size()])};
    std::ranges::fill(message.frame.bytes(), std::byte{0x3C});
    bytes.remove_prefix(2 + text.size());
    wire::Header& header = message.header;
    // Addresses and paths come from the driver alone, and would lead out of this program.
    if (!header.ParseFromArray(text.data(), static_cast<int>(text.size())) ||
        header.has_control() || !header.order().log_path().empty() || !IsSound(header)) {
      continue;
    }
    header.set_sender(header.sender() & 1);  // An Endpoint lets no other name through.
    Survive([&] { roles->Dispatch(message); });
    if (header.has_snapshot()) Survive([&] { collector.Add(header); });
    if (header.has_state()) {
      Survive([&] {
        const BlockRange range = FromWire(header.state());
        std::vector<float> floats(range.floats.size());
        StateIo(kModel, FileTensors()).Read(range, floats);
      });
    }
    if (header.has_report()) Survive([&] { reports.Add(message); });
    if (header.has_progress()) Survive([&] { reports.AddProgress(header.progress()); });
    if (header.has_rows()) Survive([&] { outputs.Add(message); });
  }
}

}  // namespace lionet
