#include "formats/onnx/values.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "net/layout.h"

namespace lionet {
namespace {

// Whether [N, C, S...] has its elements in the order of [N, S..., C].
bool OrdersAgree(const Sizes& planar) {
  return planar[1] == 1 ||
         std::count(planar.begin() + 2, planar.end(), 1) + 2 == std::ssize(planar);
}

}  // namespace

Sizes ChannelsFirstSizes(Sizes sizes) {
  std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
  return sizes;
}

Sizes ChannelsLastSizes(Sizes sizes) {
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  return sizes;
}

const Held& OnnxValues::held(ValueId value) const {
  const auto found = held_.find(value);
  if (found == held_.end()) throw BadInput("it reads what an op keeps for its gradient");
  return found->second;
}

std::string OnnxValues::Plain(ValueId value, const Sizes& sizes) {
  const Held& x = held(value);
  if (!x.numbers.empty()) return Stored(x, sizes, false);
  const bool moves = x.planar && !OrdersAgree(x.sizes);
  const std::string ordered =
      moves ? writer_.Transpose(x.name, ChannelsLastOrder(static_cast<int>(x.sizes.size())))
            : x.name;
  return sizes == (moves ? ChannelsLastSizes(x.sizes) : x.sizes) ? ordered
                                                                 : writer_.Reshape(ordered, sizes);
}

std::string OnnxValues::Planar(ValueId value, const Sizes& sizes) {
  const Held& x = held(value);
  const Sizes wanted = ChannelsFirstSizes(sizes);
  if (x.planar && x.sizes[0] == wanted[0] && x.sizes[1] == wanted[1]) {
    return x.sizes == wanted ? x.name : writer_.Reshape(x.name, wanted);
  }
  if (OrdersAgree(wanted)) return Plain(value, wanted);
  if (!x.numbers.empty()) return Stored(x, wanted, true);
  return writer_.Transpose(Plain(value, sizes), ChannelsFirstOrder(static_cast<int>(sizes.size())));
}

std::string OnnxValues::AsFloats(ValueId value, const std::string& x) {
  return held(value).integer ? writer_.Cast(x, OnnxWriter::kFloat) : x;
}

std::string OnnxValues::Stored(const Held& constant, const Shape& shape, bool planar) {
  std::string& name = stored_[{constant.numbers.data(), shape, planar}];
  if (!name.empty()) return name;
  if (!planar) return name = writer_.Floats(constant.name, shape, constant.numbers);
  const auto channels = static_cast<size_t>(shape[1]);
  const size_t image = constant.numbers.size() / static_cast<size_t>(shape[0]);
  std::vector<float> moved(constant.numbers.size());
  for (size_t i = 0; i < moved.size(); ++i) {
    const size_t within = i % image;
    moved[i - within + within % channels * (image / channels) + within / channels] =
        constant.numbers[i];
  }
  return name = writer_.Floats(constant.name, shape, moved);
}

}  // namespace lionet
