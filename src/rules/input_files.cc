#include "rules/input_files.h"

#include <algorithm>
#include <cmath>

#include "data/array/npz.h"
#include "data/dataset.h"
#include "job/phases.h"

namespace lionet {

bool ReadSameFile(const Job& job, const LayerProto& one, const LayerProto& other) {
  if (!IsSamePath(job, one.store_conf().path(), other.store_conf().path())) return false;
  const std::filesystem::path path = job.ResolveInput(one.store_conf().path());
  return one.name() == other.name() || !IsNpz(path) || NpzNames(path).size() == 1;
}

bool HaveSameRecords(const Job& job, const LayerProto& one, const LayerProto& other) {
  return &one == &other || (ReadSameFile(job, one, other) &&
                            std::ranges::equal(one.store_conf().facts().feature(),
                                               other.store_conf().facts().feature(), {},
                                               &ColumnFactsProto::name, &ColumnFactsProto::name));
}

bool IsAtHand(const Job& job, const std::string& path) {
  std::error_code absent;
  const auto status = std::filesystem::status(job.ResolveInput(path), absent);
  return !path.empty() && std::filesystem::exists(status) && !std::filesystem::is_other(status);
}

std::unique_ptr<Dataset> OpenIfAtHand(const Job& job, const LayerProto& input, Phase phase) {
  const StoreProto& store = input.store_conf();
  if (TraitsOf(input).role != Role::kInput || !IsAtHand(job, store.path()) ||
      (store.has_label_path() && !IsAtHand(job, store.label_path())) || store.shape().empty() ||
      BackendOf(job, input).empty()) {
    return nullptr;
  }
  return OpenDataset(job, input, 0, phase);
}

Scaling::Scaling(const Job& job, const LayerProto& input, double factor) : factor_(factor) {
  const StoreProto& store = input.store_conf();
  const float deviation = store.has_std_value() ? store.std_value() : 1;
  mean_ = store.has_mean_file() ? ReadMeanFile(job, input) : std::vector{store.mean_value()};
  deviation_ = store.has_std_file() ? ReadStdFile(job, input) : std::vector{deviation};
  channel_mean_.assign(store.channel_mean().begin(), store.channel_mean().end());
  channel_deviation_.assign(store.channel_std().begin(), store.channel_std().end());
  if (channel_mean_.empty()) channel_mean_ = {0};
  if (channel_deviation_.empty()) channel_deviation_ = {1};
}

Unit Scaling::At(size_t index, size_t size) const {
  // Channels come first in a record, so each has an equal stretch of it.
  const auto at = [&](const std::vector<float>& numbers) -> double {
    return numbers[index * numbers.size() / size];
  };
  return {at(deviation_) * at(channel_deviation_) / factor_,
          at(mean_) + at(deviation_) * at(channel_mean_)};
}

bool Scaling::Equals(const Scaling& other) const {
  constexpr double kTolerance = 1e-3;  // 0.00392 passes for 1 / 255.
  size_t size = 1;
  for (const Scaling* one : {this, &other}) {
    size = std::max({size, one->mean_.size(), one->deviation_.size(), one->channel_mean_.size(),
                     one->channel_deviation_.size()});
  }
  for (size_t i = 0; i < size; ++i) {
    const Unit own = At(i, size);
    const Unit theirs = other.At(i, size);
    if (std::abs(own.scale - theirs.scale) > kTolerance * std::abs(own.scale) ||
        std::abs(own.offset - theirs.offset) > kTolerance * (std::abs(own.offset) + 1)) {
      return false;
    }
  }
  return true;
}

}  // namespace lionet
