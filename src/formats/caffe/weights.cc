#include "formats/caffe/weights.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "driver/weights.h"
#include "job/excerpt.h"

namespace lionet {

Checkpoint FitWeights(const std::string& path, const std::string& net_path,
                      const ImportedNet& imported, const ParameterTable& table,
                      std::set<std::string>& notes) {
  const CaffeWeights weights = ReadCaffeWeights(path);
  Checkpoint checkpoint;
  std::set<std::string> absent;
  std::map<std::string, int> used;
  for (const Parameter& parameter : table.parameters()) {
    const WeightSource& source = imported.weights.at(parameter.name);
    const Shape& shape = parameter.spec.shape;
    const auto found = weights.find(source.layer);
    if (found == weights.end()) {
      absent.insert(Excerpt(source.layer));
      continue;
    }
    const std::vector<StoredTensor>& blobs = found->second;
    const int needed = source.is_sum ? 3 : source.blob + 1;
    used[source.layer] = std::max(used[source.layer], needed);
    if (std::ssize(blobs) < needed) continue;
    if (!FitsShape(blobs[source.blob].shape, shape)) {
      throw BadInput(
          "{}: blob {} of layer '{}' is {}, but the net needs {}. To start that layer "
          "afresh, rename it in the net.",
          path, source.blob, Excerpt(source.layer), Excerpt(ToString(blobs[source.blob].shape)),
          ToString(shape));
    }
    StoredTensor& tensor = checkpoint.tensors[parameter.name] = {shape, blobs[source.blob].values};
    if (source.fill) std::ranges::fill(tensor.values, *source.fill);
    if (!source.is_sum) continue;
    const float total = blobs[2].values[0];
    for (float& value : tensor.values) value = total == 0 ? 0 : value / total;
  }
  if (used.empty()) throw BadInput("{}: it has weights for no layer of {}", path, net_path);
  for (const auto& [layer, count] : used) {
    const auto conf = std::ranges::find(imported.net.layer(), layer, &LayerProto::name);
    const bool shares = conf != imported.net.layer().end() &&
                        std::ranges::any_of(conf->param(), &ParamProto::has_share_from);
    const auto stored = std::ssize(weights.at(layer));
    if (stored == count || (stored > count && shares)) continue;
    throw BadInput("{}: layer '{}' has {} there, and {} in the net", path, Excerpt(layer),
                   Counted(stored, "blob"), count);
  }
  if (!absent.empty()) {
    notes.insert(fmt::format("{} has no weights for these layers, which start afresh: {}", path,
                             SomeNames({absent.begin(), absent.end()})));
  }
  return checkpoint;
}

std::vector<float> FitMean(const StoredTensor& mean, const Shape& shape, bool bgr) {
  const Shape& own = mean.shape;
  if (shape.size() != 3 || shape[0] != own[0] || shape[1] > own[1] || shape[2] > own[2]) {
    throw BadInput("the mean is {}, and does not cover the net's input of {}", ToString(own),
                   ToString(shape));
  }
  std::vector<float> values;
  for (int64_t channel = 0; channel < shape[0]; ++channel) {
    for (int64_t y = 0; y < shape[1]; ++y) {
      const int64_t row =
          (bgr ? own[0] - 1 - channel : channel) * own[1] + (own[1] - shape[1]) / 2 + y;
      const auto first = mean.values.begin() + row * own[2] + (own[2] - shape[2]) / 2;
      values.insert(values.end(), first, first + shape[2]);
    }
  }
  return values;
}

}  // namespace lionet
