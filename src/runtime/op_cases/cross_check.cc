#include "runtime/op_cases/cross_check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "runtime/op_cases/runner.h"

namespace lionet {
namespace {

// An element-wise result differs only by the last digits of a function such as exp.
constexpr double kElementwiseTolerance = 1e-5;
// Any other has sums in another order. They may cancel, so its error is measured against the
// output's root mean square as well as the element.
constexpr double kSumTolerance = 1e-3;
// The relative error of one rounding to bfloat16.
constexpr double kBf16Rounding = 0x1p-8;

// What an element may be off by, as shares of its own size and of the output's root mean square.
struct Tolerance {
  double of_element = 0;
  double of_output = 0;
};

// For a result in bfloat16, how many times a vendor's kernel rounds on its way there, by the root
// mean square: a product before its bias is added, or each weight of an attention, whose first
// steps under a causal mask are several times the size of the others.
int InnerRoundings(const Signature& signature, std::string_view implementation) {
  const bool rounds_weights = implementation == "AMX" || implementation == "AVX512-BF16";
  if (!implementation.starts_with("cuDNN") && !implementation.starts_with("cuBLAS") &&
      !rounds_weights)
    return 0;
  if (std::holds_alternative<op::Attention>(signature.op)) return 8;
  if (std::holds_alternative<op::AttentionGrad>(signature.op)) return 8;
  return signature.inputs.size() == 3 ? 2 : 0;
}

Tolerance ToleranceOf(bool elementwise, const HostTensor& expected, DType stored,
                      int inner_roundings) {
  const auto is_whole = [](double x) { return x == std::floor(x); };
  Tolerance tolerance;
  if (elementwise) {
    tolerance = {kElementwiseTolerance, 0};
  } else if (!std::ranges::all_of(expected.values, is_whole)) {
    tolerance = {kSumTolerance, kSumTolerance};
  }
  if (stored == DType::kBfloat16) {
    tolerance.of_element += (inner_roundings > 0 ? 2 : 1) * kBf16Rounding;
    tolerance.of_output += inner_roundings * kBf16Rounding;
  }
  return tolerance;
}

double RootMeanSquare(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

// Empty if there is none.
std::string Disagreement(const std::vector<double>& actual, const std::vector<double>& expected,
                         const Tolerance& tolerance) {
  // A device may flush subnormal numbers to zero.
  const double least =
      std::numeric_limits<float>::min() +
      (tolerance.of_output > 0 ? tolerance.of_output * RootMeanSquare(expected) : 0);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double room = tolerance.of_element * std::abs(expected[i]) + least;
    const bool agrees = std::isfinite(expected[i]) ? std::abs(actual[i] - expected[i]) <= room
                        : std::isnan(expected[i])  ? std::isnan(actual[i])
                                                   : actual[i] == expected[i];
    if (!agrees) wrong.push_back(i);
  }
  if (wrong.empty()) return "";
  if (std::ranges::count(actual, 0.0) == std::ssize(actual)) return "is all zeros";
  return fmt::format("has {} of {} elements wrong; element {} is {:.7g}, not {:.7g}", wrong.size(),
                     expected.size(), wrong[0], actual[wrong[0]], expected[wrong[0]]);
}

// Null if the op is no attention.
float* DropoutOf(Op& op) {
  auto* grad = std::get_if<op::AttentionGrad>(&op);
  auto* attention = grad != nullptr ? &grad->attention : std::get_if<op::Attention>(&op);
  return attention != nullptr ? &attention->dropout : nullptr;
}

// The case with its inputs rounded as NarrowSignature stores them. An attention loses its dropout,
// for which cuDNN draws other numbers than the CPU does.
OpCase ForBf16(OpCase op_case) {
  if (float* dropout = DropoutOf(op_case.op); dropout != nullptr && *dropout > 0) {
    *dropout = 0;
    op_case.inputs.pop_back();
  }
  const Signature signature = NarrowSignature(op_case);
  for (size_t i = 0; i < op_case.inputs.size(); ++i) {
    if (signature.inputs[i].dtype != DType::kBfloat16) continue;
    auto& value = op_case.inputs[i].value;
    value = [exact = value](int64_t index) {
      return static_cast<float>(Bfloat16(static_cast<float>(exact(index))));
    };
  }
  return op_case;
}

}  // namespace

Signature NarrowSignature(const OpCase& op_case) {
  Signature signature = op_case.MakeSignature();
  const auto narrow = [](TensorType& type, Storage storage) {
    if (storage == Storage::kNarrow || storage == Storage::kEither) type.dtype = DType::kBfloat16;
  };
  const OpTraits traits = TraitsOf(op_case.op, signature.inputs, signature.outputs);
  const bool is_map = std::holds_alternative<op::Map>(op_case.op);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (is_map && signature.inputs[i].elements() < signature.outputs[0].elements()) continue;
    narrow(signature.inputs[i], traits.inputs[i]);
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    narrow(signature.outputs[i], traits.outputs[i]);
  }
  return signature;
}

void CrossCheck(const OpCase& op_case, Backend& device, Backend& cpu, Precision precision) {
  const bool narrow = precision == Precision::kBf16;
  const OpCase checked = narrow ? ForBf16(op_case) : op_case;
  const std::vector<HostTensor> expected = CaseRunner(cpu, checked).Run();
  const Signature signature = narrow ? NarrowSignature(checked) : checked.MakeSignature();
  CaseRunner runner(device, checked, signature);
  const std::vector<HostTensor> actual = runner.Run(CaseRunner::Launch::kCaptured);
  const int roundings = InnerRoundings(signature, runner.implementation());
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto* map = std::get_if<op::Map>(&checked.op);
    const Tolerance tolerance = ToleranceOf(map != nullptr && i < map->stored(), expected[i],
                                            actual[i].type.dtype, roundings);
    const std::string fault = Disagreement(actual[i].values, expected[i].values, tolerance);
    if (!fault.empty()) throw RunFailed("output {} of '{}' {}", i, runner.implementation(), fault);
  }
}

}  // namespace lionet
