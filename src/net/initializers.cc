// The initialisers. A parameter is rows x columns, where a filter's columns are C * ky * kx.
#include <cmath>

#include "base/fail.h"
#include "lionet/updater.h"

namespace lionet {
namespace {

struct Matrix {
  double rows;
  double columns;
};

Matrix AsMatrix(const Shape& shape) {
  if (shape.size() < 2) {
    throw BadInput(
        "this initialiser needs a matrix, but the parameter is a vector of {}; use kConstant, "
        "kUniform or kGaussian",
        ToString(shape));
  }
  return {static_cast<double>(shape[0]),
          static_cast<double>(ElementCount({shape.begin() + 1, shape.end()}))};
}

using Factor = double (*)(const Shape&);

// value * factor * uniform on [low, high).
Initializer Uniform(Factor factor) {
  return [factor](const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                  std::span<float> values) {
    const auto scale = static_cast<float>(conf.value() * factor(shape));
    const float low = conf.low();
    const float width = conf.high() - low;
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = scale * (low + width * random.Uniform(i));
  };
}

// value * factor * normal(mean, std).
Initializer Gaussian(Factor factor) {
  return [factor](const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                  std::span<float> values) {
    const auto scale = static_cast<float>(conf.value() * factor(shape));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = scale * (conf.mean() + conf.std() * random.Normal(i));
    }
  };
}

void Filled(const ParamGenProto& conf, const Shape& /*shape*/, const RandomStream& /*random*/,
            std::span<float> values) {
  std::ranges::fill(values, conf.value());
}

double One(const Shape& /*shape*/) { return 1; }
double ByFanIn(const Shape& shape) { return 1 / std::sqrt(AsMatrix(shape).columns); }
double UnitVarianceByFanIn(const Shape& shape) { return std::sqrt(3.0) * ByFanIn(shape); }
// Without Glorot's sqrt(6), as in SINGA.
double ByFanInAndOut(const Shape& shape) {
  const Matrix matrix = AsMatrix(shape);
  return 1 / std::sqrt(matrix.rows + matrix.columns);
}

const Registration<Initializer> kInitializers[] = {
    {{"kConstant"}, Filled},
    {{"kGaussian"}, Gaussian(One)},
    {{"kUniform"}, Uniform(One)},
    {{"kGaussianSqrtFanIn"}, Gaussian(ByFanIn)},
    {{"kUniformSqrtFanIn"}, Uniform(UnitVarianceByFanIn)},
    {{"kUniformSqrtFanInOut"}, Uniform(ByFanInAndOut)},
};

}  // namespace
}  // namespace lionet
