#include "driver/output_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "data/array/kvfile_entry.h"
#include "job/phases.h"
#include "lionet/record.pb.h"
#include "train/frames.h"

namespace lionet {
namespace {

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

}  // namespace

OutputFiles::OutputFiles(const Model& model) : model_(&model) {
  const Job& job = model.job();
  std::vector<std::filesystem::path> inputs = {job.source().path};
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    const StoreProto& store = layer.store_conf();
    if (!IsInput(layer)) continue;
    for (const auto& path : {store.path(), store.label_path(), store.mean_file(), store.std_file(),
                             layer.char_rnn_conf().path(), layer.char_rnn_conf().vocab_path()}) {
      inputs.push_back(job.ResolveInput(path));
    }
  }
  for (const Phase phase : model.phases()) {
    for (const OutputRows& rows : model.AnyNet(phase).output_rows) {
      const StoreProto& store = rows.layer->store_conf();
      std::error_code absent;
      if (std::ranges::any_of(inputs, [&](const std::filesystem::path& input) {
            return std::filesystem::equivalent(input, store.path(), absent);
          })) {
        throw BadInput("{}: layer '{}' would write over {}, which the job reads",
                       job.Where(store, "path"), rows.layer->name(), store.path());
      }
      if (!MayWrite(store.path())) throw CannotWrite(job, store);
    }
  }
}

const OutputRows& OutputFiles::Layout(const wire::Rows& rows) const {
  return model_->AnyNet(static_cast<Phase>(rows.phase())).output_rows.at(rows.output());
}

void OutputFiles::Add(const Letter& letter) {
  const wire::Rows& rows = letter.header.rows();
  Output& output = outputs_[Layout(rows).layer->store_conf().path()];
  const Round round(rows.step(), rows.phase() == kTrain, rows.phase());
  output.waiting.emplace(std::pair(round, rows.first()), letter);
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

void OutputFiles::RewindTo(const Model& model, int64_t step) {
  model_ = &model;
  for (const OutputRows& rows : model.AnyNet(kTrain).output_rows) {
    outputs_[rows.layer->store_conf().path()].next_training_step = step;
  }
  for (auto& [path, output] : outputs_) {
    Round first(step, false, 0);
    if (std::exchange(output.next_row, 0) > 0) first = std::min(first, output.round);
    output.waiting.clear();
    const auto start = output.starts.lower_bound(first);
    if (start == output.starts.end()) continue;
    std::error_code not_a_file;  // Such as a pipe, which cannot take anything back.
    std::filesystem::resize_file(path, start->second.first, not_a_file);
    if (!not_a_file) output.file.seekp(start->second.first);
    output.records = start->second.second;
    output.starts.erase(start, output.starts.end());
  }
}

int64_t OutputFiles::FirstMissingStep() const {
  int64_t step = std::numeric_limits<int64_t>::max();
  for (const auto& entry : outputs_)
    step = std::min(step, entry.second.next_training_step.value_or(step));
  return step;
}

void OutputFiles::Settle(int64_t step) {
  for (auto& entry : outputs_) {
    auto& starts = entry.second.starts;
    starts.erase(starts.begin(), starts.lower_bound({step, false, 0}));
  }
}

void OutputFiles::Write(Output& output, const Letter& letter) {
  const OutputRows& layout = Layout(letter.header.rows());
  const StoreProto& store = layout.layer->store_conf();
  if (!output.file.is_open()) output.file.open(store.path(), std::ios::binary);
  output.starts.try_emplace(output.round, output.file.tellp(), output.records);
  const std::vector<float> floats =
      FromFrame(letter.frame, letter.frame.bytes().size() / sizeof(float));
  if (floats.size() % layout.width != 0) {
    throw RunFailed("worker {} sent a part of a row", letter.header.sender());
  }
  for (size_t first = 0; first < floats.size(); first += layout.width, ++output.next_row) {
    output.file << FormatRow(layout, std::span(floats).subspan(first, layout.width),
                             output.records++);
  }
  if (!output.file.flush()) throw CannotWrite(model_->job(), store);
  const wire::Rows& rows = letter.header.rows();
  if (output.next_row < rows.total()) return;
  output.next_row = 0;
  if (rows.phase() == kTrain) output.next_training_step = rows.step() + 1;
}

}  // namespace lionet
