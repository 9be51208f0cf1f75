// A schedule, an initialiser, a reader and a loss from outside the tree, for plugin_test.py.
#include <lionet/layer.h>
#include <lionet/reader.h>
#include <lionet/updater.h>

#include <algorithm>
#include <fstream>
#include <numeric>

namespace {

// The file holds a number of records. Record i is all ones, and has the label i mod 2.
class Ones : public lionet::Dataset {
 public:
  explicit Ones(const lionet::ReaderRequest& request) { std::ifstream(request.path) >> size_; }

  int64_t size() const override { return size_; }
  void Read(int64_t /*index*/, std::span<float> values) const override {
    std::ranges::fill(values, 1);
  }
  bool has_labels() const override { return true; }
  int32_t Label(int64_t index) const override { return static_cast<int32_t>(index % 2); }
  std::string Where(int64_t index) const override { return std::to_string(index); }

 private:
  int64_t size_ = 0;
};

const lionet::Registration<lionet::Reader> kOnes({"ones"},
                                                 [](const lionet::ReaderRequest& request) {
                                                   return std::make_unique<Ones>(request);
                                                 });

const lionet::Registration<lionet::Schedule> kRising({"Rising"}, [](const lionet::LRGenProto& conf,
                                                                    int64_t step) {
  return conf.base_lr() * step;
});

const lionet::Registration<lionet::Initializer> kCounting(
    {"Counting"}, [](const lionet::ParamGenProto& conf, const lionet::Shape& /*shape*/,
                     const lionet::RandomStream& /*random*/, std::span<float> values) {
      std::iota(values.begin(), values.end(), conf.value());
    });

// It states no traits.
lionet::Tensor LogCosh(lionet::LayerContext& layer) {
  const lionet::Value error = Rows(layer.Source(0)) - layer.Targets(1);
  const lionet::Value loss = Sum(Log((Exp(error) + Exp(-error)) / 2), 1);
  layer.AddObjective(loss);
  layer.AddMetric("loss", loss);
  return {loss};
}
const lionet::Registration<lionet::Layer> kLogCosh({"LogCosh"}, {LogCosh});

}  // namespace
