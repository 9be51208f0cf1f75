#include "net/frozen_format.h"

#include <algorithm>

#include "base/dtype.h"
#include "job/phases.h"

namespace lionet {
namespace {

bool FeedsLoss(const Job& job, const LayerProto& layer) {
  return std::ranges::any_of(job.proto().neuralnet().layer(), [&](const LayerProto& reader) {
    return std::ranges::count(reader.srclayers(), layer.name()) > 0 &&
           TraitsOf(reader).role == Role::kLoss;
  });
}

}  // namespace

DType FrozenType(const Job& job, const Parameter& parameter,
                 const std::vector<const LayerProto*>& users) {
  const FrozenFormat format = job.proto().frozen_format();
  if (format == kFrozenFloat32 || parameter.spec.shape.size() < 2 || parameter.is_statistic) {
    return DType::kFloat32;
  }
  const auto is_delicate = [&](const LayerProto* layer) {
    return TraitsOf(*layer).flow == Flow::kLooksUp || FeedsLoss(job, *layer);
  };
  const bool is_summed_over = parameter.spec.fan_in > 1;  // A table of positions is not.
  return format == kFrozenFourBit && is_summed_over && std::ranges::none_of(users, is_delicate)
             ? DType::kFourBit
             : DType::kBfloat16;
}

void RoundTo(DType type, std::span<float> floats) {
  std::vector<std::byte> bytes(InfoOf(type).Bytes(floats.size()));
  Encode<float>(floats, type, bytes.data());
  Decode(bytes.data(), type, floats);
}

}  // namespace lionet
