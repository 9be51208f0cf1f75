// The initialisers. A parameter is rows x columns, where a filter's columns are C * ky * kx.
#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "lionet/updater.h"
#include "net/parameters.h"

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

using Factor = double (*)(const ParamGenProto&, const Shape&);

// value * factor * uniform on [low, high).
ElementwiseInitializer Uniform(Factor factor) {
  return {[factor](const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                   int64_t first, std::span<float> values) {
    const auto scale = static_cast<float>(conf.value() * factor(conf, shape));
    const float low = conf.low();
    const float width = conf.high() - low;
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = scale * (low + width * random.Uniform(first + i));
    }
  }};
}

// value * factor * normal(mean, std).
ElementwiseInitializer Gaussian(Factor factor) {
  return {[factor](const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                   int64_t first, std::span<float> values) {
    const auto scale = static_cast<float>(conf.value() * factor(conf, shape));
    const float mean = conf.mean();
    const float deviation = conf.std();
    for (float& value : values) value = scale * (mean + deviation * random.Normal(first++));
  }};
}

void Filled(const ParamGenProto& conf, const Shape& /*shape*/, const RandomStream& /*random*/,
            int64_t /*first*/, std::span<float> values) {
  std::ranges::fill(values, conf.value());
}

// Q of the QR factorisation of normal draws, by modified Gram-Schmidt. That leaves R's diagonal
// positive, which makes Q uniform among all such matrices (Mezzadri, 2007).
void Orthogonal(const ParamGenProto& conf, const Shape& shape, const RandomStream& random,
                std::span<float> values) {
  const auto rows = static_cast<size_t>(AsMatrix(shape).rows);
  const size_t columns = values.size() / rows;
  const size_t count = std::min(rows, columns);
  const size_t length = std::max(rows, columns);
  std::vector<double> vectors(values.size());
  for (size_t i = 0; i < vectors.size(); ++i) vectors[i] = random.Normal(i);
  const auto dot = [&](const double* a, const double* b) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t k = 0; k < length; ++k) sum += a[k] * b[k];
    return sum;
  };
  for (size_t i = 0; i < count; ++i) {
    double* const next = &vectors[i * length];
    for (const double* done = vectors.data(); done != next; done += length) {
      const double along = dot(next, done);
#pragma omp simd
      for (size_t k = 0; k < length; ++k) next[k] -= along * done[k];
    }
    const double norm = std::sqrt(dot(next, next));
    for (size_t k = 0; k < length; ++k) {
      next[k] /= norm;
      values[rows <= columns ? i * columns + k : k * columns + i] =
          static_cast<float>(conf.value() * next[k]);
    }
  }
}

double One(const ParamGenProto& /*conf*/, const Shape& /*shape*/) { return 1; }

template <int kGain>
double ByColumns(const ParamGenProto& /*conf*/, const Shape& shape) {
  return std::sqrt(double{kGain}) * (1 / std::sqrt(AsMatrix(shape).columns));
}

// Without Glorot's sqrt(6), as in SINGA.
double ByRowsAndColumns(const ParamGenProto& /*conf*/, const Shape& shape) {
  const Matrix matrix = AsMatrix(shape);
  return 1 / std::sqrt(matrix.rows + matrix.columns);
}

// An input reaches every tap of every filter.
double FanOut(const Shape& shape) {
  const Matrix matrix = AsMatrix(shape);
  return matrix.rows * matrix.columns / static_cast<double>(shape[1]);
}

template <int kGain>
double He(const ParamGenProto& conf, const Shape& shape) {
  const bool forward = conf.fan() == ParamGenProto::FAN_IN;
  return std::sqrt(kGain / (forward ? AsMatrix(shape).columns : FanOut(shape)));
}

template <int kGain>
double Xavier(const ParamGenProto& /*conf*/, const Shape& shape) {
  return std::sqrt(kGain / (AsMatrix(shape).columns + FanOut(shape)));
}

const Registration<Initializer> kInitializers[] = {
    {{"kConstant"}, ElementwiseInitializer{Filled}},
    {{"kGaussian"}, Gaussian(One)},
    {{"kUniform"}, Uniform(One)},
    {{"kGaussianSqrtFanIn"}, Gaussian(ByColumns<1>)},
    {{"kUniformSqrtFanIn"}, Uniform(ByColumns<3>)},
    {{"kUniformSqrtFanInOut"}, Uniform(ByRowsAndColumns)},
    {{"kHeNormal"}, Gaussian(He<2>)},
    {{"kHeUniform"}, Uniform(He<6>)},
    {{"kXavierNormal"}, Gaussian(Xavier<2>)},
    {{"kXavierUniform"}, Uniform(Xavier<6>)},
    {{"kOrthogonal"}, Orthogonal},
};

}  // namespace
}  // namespace lionet
