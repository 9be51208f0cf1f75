#include "driver/output_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "data/array/kvfile_entry.h"
#include "driver/workspace_setup.h"
#include "job/phases.h"
#include "launch/console.h"
#include "lionet/record.pb.h"
#include "store/safetensors.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

std::string FormatRow(const OutputRows& layout, std::span<const float> row, int64_t number) {
  const std::span<const float> values = row.subspan(layout.labelled ? 1 : 0);
  const auto label = static_cast<int32_t>(layout.labelled ? row[0] : 0);
  if (layout.layer->type() != kRecordOutput) {
    return fmt::format("{}{:.6f}\n", layout.labelled ? fmt::format("{},", label) : "",
                       fmt::join(values, ","));
  }
  RecordProto record;
  if (layout.labelled) record.set_label(label);
  record.mutable_data()->Add(values.begin(), values.end());
  return KvfileEntry(std::to_string(number), record.SerializeAsString());
}

Error CannotWrite(const Job& job, const StoreProto& store) {
  const char* reason = std::strerror(errno);
  return BadInput("{}: cannot write {}: {}", job.Where(store, "path"), store.path(), reason);
}

// Without touching the file, whose first rows may be hours away.
bool MayWrite(const std::filesystem::path& path) {
  if (access(path.c_str(), W_OK) == 0) return true;
  return errno == ENOENT &&
         access(std::filesystem::absolute(path).parent_path().c_str(), W_OK) == 0;
}

bool HasContent(const fs::path& path) {
  std::error_code not_a_file;
  return fs::file_size(path, not_a_file) > 0 && !not_a_file;
}

// Whether the first is the second, or lies in it, by whatever names.
bool IsWithin(const fs::path& path, const fs::path& other) {
  std::error_code absent;
  const fs::path inner = fs::weakly_canonical(fs::absolute(path), absent);
  const fs::path outer = fs::weakly_canonical(fs::absolute(other), absent);
  return fs::equivalent(path, other, absent) ||
         (!outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end());
}

// Why rows must not go there, or null.
const char* Objection(const Job& job, const fs::path& path) {
  for (const fs::path& input : PathsReadBy(job)) {
    // Of a folder of data, only its images are read.
    std::error_code absent;
    if (fs::is_directory(input, absent) && path.extension() == ".csv") continue;
    if (HasContent(path) && IsWithin(path, input)) return "which the job reads";
  }
  if (IsSafetensors(path)) return "which is a checkpoint";
  for (const char* part : {"checkpoint", "metrics.jsonl", "processes.json"}) {
    if (IsWithin(path, job.workspace() / part)) return "which is the workspace's own";
  }
  return nullptr;
}

// The first step from `step` on at which the phase runs, apart from the closing evaluations.
int64_t NextStepOf(Phase phase, const JobProto& job, int64_t step) {
  if (phase == kTrain) return step;
  const int64_t frequency = phase == kVal ? job.validate_freq() : job.test_freq();
  const int64_t first = phase == kVal ? job.validate_after() : job.test_after();
  return frequency > 0 ? first + RoundUp(std::max<int64_t>(0, step - first), frequency) : kNever;
}

uint64_t ExtendedCrc(uint64_t crc, std::string_view bytes) {
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string KeyOf(const std::string& path) {
  return fmt::format("output.{:08x}", ExtendedCrc(0, path));
}

}  // namespace

OutputFiles::OutputFiles(const TrainingPlan& plan) : plan_(&plan) {
  const Job& job = plan.job();
  for (const Phase phase : plan.phases()) {
    std::map<std::string, const LayerProto*> writers;
    for (const OutputRows& rows : plan.AnyNet(phase).output_rows) {
      const StoreProto& store = rows.layer->store_conf();
      const auto [writer, is_first] = writers.emplace(store.path(), rows.layer);
      const char* objection = writer->second->name() != rows.layer->name()
                                  ? "which another layer writes"
                                  : Objection(job, store.path());
      if (objection != nullptr) {
        throw BadInput("{}: layer '{}' would write over {}, {}; give it another `path`",
                       job.Where(store, "path"), rows.layer->name(), store.path(), objection);
      }
      if (!MayWrite(store.path())) throw CannotWrite(job, store);
      if (is_first && plan.task() == Task::kTest) RefuseToEmptyTrainingRows(*rows.layer);
      outputs_[store.path()].next_steps[phase] = kNever;
    }
  }
}

std::optional<OutputFiles::Extent> OutputFiles::RecordedExtent(const Metadata& metadata,
                                                               const std::string& path) {
  const auto found = metadata.find(KeyOf(path));
  std::istringstream text(found == metadata.end() ? "" : found->second);
  Extent extent;
  if (!(text >> extent.bytes >> extent.records >> extent.crc)) return std::nullopt;
  return extent;
}

bool OutputFiles::BeginsWith(const fs::path& path, const Extent& extent) {
  std::ifstream file(path, std::ios::binary);
  std::string block;
  uint64_t crc = 0;
  for (int64_t left = extent.bytes; left > 0 && file; left -= std::ssize(block)) {
    block.resize(std::min<int64_t>(left, 1 << 20));
    file.read(block.data(), std::ssize(block));
    crc = ExtendedCrc(crc, block);
  }
  return file && crc == extent.crc;
}

// A file that only tests write is the test's to replace.
void OutputFiles::RefuseToEmptyTrainingRows(const LayerProto& layer) const {
  const Job& job = plan_->job();
  const std::string& path = layer.store_conf().path();
  const auto writes_too = [&](const LayerProto* other) {
    return other->store_conf().path() == path;
  };
  const std::vector<int64_t> steps = CheckpointSteps(job.workspace());
  if (steps.empty() || !HasContent(path) ||
      (std::ranges::none_of(job.Layers(kTrain), writes_too) &&
       std::ranges::none_of(job.Layers(kVal), writes_too))) {
    return;
  }
  const std::optional<Extent> extent =
      RecordedExtent(ReadCheckpointMetadata(CheckpointPath(job.workspace(), steps.back())), path);
  if (!extent || extent->bytes == 0 || !BeginsWith(path, *extent)) return;
  throw BadInput(
      "{}: layer '{}' would write over {}, which holds the rows of the training run; move that "
      "file away, or give the test another `path` with --set",
      job.Where(layer.store_conf(), "path"), layer.name(), path);
}

void OutputFiles::ResumeFrom(const fs::path& checkpoint) {
  if (outputs_.empty()) return;
  const Metadata metadata = ReadCheckpointMetadata(checkpoint);
  for (auto& [path, output] : outputs_) {
    const std::optional<Extent> extent = RecordedExtent(metadata, path);
    if (extent && extent->bytes == 0) continue;
    if (extent && HasContent(path) && BeginsWith(path, *extent)) {
      fs::resize_file(path, extent->bytes);
      output.file.open(path, std::ios::binary | std::ios::app);
      output.end = *extent;
    } else if (HasContent(path)) {
      std::string other = path;
      for (int number = 1; IsThere(other); ++number) other = fmt::format("{}.{}", path, number);
      fs::rename(path, other);
      PrintLine(fmt::format(
          "Moved {} to {}, as it is not known to hold the rows of the earlier steps", path, other));
    } else if (extent && !IsThere(path)) {
      PrintLine(fmt::format("{} is gone, so it will lack the rows of the earlier steps", path));
    }
  }
}

const OutputRows& OutputFiles::Layout(const wire::Rows& rows) const {
  return plan_->AnyNet(static_cast<Phase>(rows.phase())).output_rows.at(rows.output());
}

void OutputFiles::Add(const Message& message) {
  const wire::Rows& rows = message.header.rows();
  Output& output = outputs_[Layout(rows).layer->store_conf().path()];
  const Round round(rows.step(), rows.phase() == kTrain, rows.phase());
  output.waiting.emplace(std::pair(round, rows.first()), message);
  for (;;) {
    const auto next = std::ranges::find_if(output.waiting, [&](const auto& entry) {
      const auto& [its_round, first] = entry.first;
      return first == output.next_row && (first == 0 || its_round == output.round);
    });
    if (next == output.waiting.end()) return;
    output.round = next->first.first;
    Write(output, output.waiting.extract(next).mapped());
  }
}

void OutputFiles::RewindTo(const TrainingPlan& plan, int64_t step) {
  plan_ = &plan;
  for (auto& [path, output] : outputs_) {
    for (auto& [phase, next] : output.next_steps)
      next = NextStepOf(phase, plan.job().proto(), step);
    Round first(step, false, 0);
    if (std::exchange(output.next_row, 0) > 0) first = std::min(first, output.round);
    output.waiting.clear();
    const auto start = output.starts.lower_bound(first);
    if (start == output.starts.end()) continue;
    std::error_code not_a_file;  // Such as a pipe, which cannot take anything back.
    fs::resize_file(path, start->second.bytes, not_a_file);
    if (!not_a_file) output.file.seekp(start->second.bytes);
    output.end = start->second;
    output.starts.erase(start, output.starts.end());
  }
}

int64_t OutputFiles::FirstMissingStep() const {
  int64_t step = kNever;
  for (const auto& entry : outputs_) {
    for (const auto& next : entry.second.next_steps) step = std::min(step, next.second);
  }
  return step;
}

Metadata OutputFiles::Settle(int64_t step, int64_t saved_step) {
  Metadata metadata;
  for (auto& [path, output] : outputs_) {
    auto& starts = output.starts;
    starts.erase(starts.begin(), starts.lower_bound({saved_step, false, 0}));
    const auto start = starts.lower_bound({step, false, 0});
    const Extent& extent = start == starts.end() ? output.end : start->second;
    metadata[KeyOf(path)] = fmt::format("{} {} {}", extent.bytes, extent.records, extent.crc);
    if (extent.bytes > 0 && HasContent(path) && output.file) File(path, O_WRONLY).Sync();
  }
  return metadata;
}

void OutputFiles::Write(Output& output, const Message& message) {
  const OutputRows& layout = Layout(message.header.rows());
  const StoreProto& store = layout.layer->store_conf();
  if (!output.file.is_open()) output.file.open(store.path(), std::ios::binary);
  output.starts.try_emplace(output.round, output.end);
  const std::vector<float> floats =
      FromFrame(message.frame, message.frame.bytes().size() / sizeof(float));
  if (floats.size() % layout.width != 0) {
    throw RunFailed("worker {} sent a part of a row", message.header.sender());
  }
  for (size_t first = 0; first < floats.size(); first += layout.width, ++output.next_row) {
    const std::string row =
        FormatRow(layout, std::span(floats).subspan(first, layout.width), output.end.records++);
    output.file << row;
    output.end.bytes += std::ssize(row);
    output.end.crc = ExtendedCrc(output.end.crc, row);
  }
  if (!output.file.flush()) throw CannotWrite(plan_->job(), store);
  const wire::Rows& rows = message.header.rows();
  if (output.next_row < rows.total()) return;
  output.next_row = 0;
  const auto phase = static_cast<Phase>(rows.phase());
  output.next_steps[phase] = NextStepOf(phase, plan_->job().proto(), rows.step() + 1);
}

}  // namespace lionet
