#include "predict/resident_weights.h"

#include <algorithm>
#include <vector>

#include "base/dtype.h"
#include "comm/endpoint.h"

namespace lionet {

ResidentWeights::ResidentWeights(Device& device, const ParameterTable& table, const Net& net,
                                 const ParameterReader& read)
    : layout_(table, {&net}, StoredType(device.backend().precision()), /*holder=*/0),
      block_(device.Allocate(layout_.Bytes({0}, {0, table.BlockSize({0})}).end, "the weights")) {
  std::vector<float> floats;
  std::vector<std::byte> bytes;
  for (const Parameter& parameter : table.parameters()) {
    const Shard& shard = parameter.shards.at(0);
    const RangeReader reader = read(parameter);
    if (!reader) continue;
    const DType type = layout_.TypeAt(shard.offset);
    const int64_t end = shard.offset + ElementCount(shard.shape);
    for (int64_t first = shard.offset; first < end; first += kFrameFloats) {
      floats.resize(std::min(kFrameFloats, end - first));
      ReadShard(parameter, shard, reader, first, floats);
      bytes.resize(InfoOf(type).Bytes(floats.size()));
      Encode<float>(floats, type, bytes.data());
      const int64_t place = layout_.Bytes({0}, {first, first}).first;
      device.backend().Upload(bytes, block_.View(place, bytes.size()));
    }
  }
}

}  // namespace lionet
