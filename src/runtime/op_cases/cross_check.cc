#include "runtime/op_cases/cross_check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "runtime/op_cases/list.h"
#include "runtime/op_cases/runner.h"

namespace lionet {
namespace {

// An element-wise result differs only by the last digits of a function such as exp.
constexpr double kElementwiseTolerance = 1e-5;
// Any other has sums in another order. They may cancel, so its error is measured against the
// output's root mean square as well as the element.
constexpr double kSumTolerance = 1e-3;
// Roundings are independent, and each moves a term t evenly within u |t| either way. So their sum
// passes c u sqrt(sum of t^2) with a chance below 2 exp(-3 c^2 / 2), which for this c is 1e-10.
constexpr double kSpreads = 4;
constexpr double kTf32Rounding = 0x1p-11;
// From here on a number rounds to float16's infinity.
constexpr double kFloat16Overflow = 65520;

// u: the relative error of one rounding to a type of 16 bits.
double Rounding(DType narrow) { return narrow == DType::kBfloat16 ? 0x1p-8 : 0x1p-11; }

// What an element may be off by: shares of its own size, of the output's root mean square and of
// its spread (see AttentionSpreads), and an amount.
struct Tolerance {
  double of_element = 0;
  double of_output = 0;
  double of_spread = 0;
  double amount = std::numeric_limits<float>::min();  // A device may flush subnormals to zero.
};

// What a kernel on matrix units rounds on the way to its result: to 16 bits, or to tf32.
enum class InnerRounding { kNothing, kProductBeforeBias, kAttentionTerms, kTf32AttentionTerms };

InnerRounding InnerRoundingOf(const Signature& signature, std::string_view implementation) {
  if (implementation.starts_with("tensor attention")) return InnerRounding::kTf32AttentionTerms;
  const bool rounds = implementation.starts_with("cuDNN") || implementation.starts_with("cuBLAS") ||
                      implementation == "AMX" || implementation == "AVX512-BF16";
  if (!rounds) return InnerRounding::kNothing;
  if (AttentionOf(signature.op) != nullptr) return InnerRounding::kAttentionTerms;
  return signature.inputs.size() == 3 ? InnerRounding::kProductBeforeBias : InnerRounding::kNothing;
}

Tolerance ToleranceOf(bool elementwise, const HostTensor& expected, DType stored,
                      InnerRounding inner) {
  const auto is_whole = [](double x) { return x == std::floor(x); };
  Tolerance tolerance;
  if (elementwise) {
    tolerance = {kElementwiseTolerance, 0};
  } else if (!std::ranges::all_of(expected.values, is_whole)) {
    tolerance = {kSumTolerance, kSumTolerance};
  }
  if (!IsNarrow(stored)) return tolerance;
  const double u = Rounding(stored);
  tolerance.of_element += u;
  switch (inner) {
    case InnerRounding::kNothing:
      break;
    case InnerRounding::kProductBeforeBias:
      tolerance.of_element += u;
      tolerance.of_output += 2 * u;
      break;
    case InnerRounding::kAttentionTerms:
      tolerance.of_element += u;
      tolerance.of_spread = kSpreads * u;
      break;
    case InnerRounding::kTf32AttentionTerms:
      tolerance.of_spread = kSpreads * kTf32Rounding;
      break;
  }
  if (stored == DType::kFloat16) tolerance.amount = 0x1p-25;  // Half its least step.
  return tolerance;
}

double RootMeanSquare(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

// Empty if there is none. `spreads` are read only if they count.
std::string Disagreement(const HostTensor& output, const std::vector<double>& expected,
                         const Tolerance& tolerance, const std::vector<double>& spreads) {
  const std::vector<double>& actual = output.values;
  const double least =
      tolerance.amount +
      (tolerance.of_output > 0 ? tolerance.of_output * RootMeanSquare(expected) : 0);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double room = tolerance.of_element * std::abs(expected[i]) + least +
                        (tolerance.of_spread > 0 ? tolerance.of_spread * spreads[i] : 0);
    const bool overflows = output.type.dtype == DType::kFloat16 &&
                           std::abs(expected[i]) + room >= kFloat16Overflow &&
                           actual[i] == std::copysign(HUGE_VAL, expected[i]);
    const bool agrees = std::isfinite(expected[i])
                            ? overflows || std::abs(actual[i] - expected[i]) <= room
                        : std::isnan(expected[i]) ? std::isnan(actual[i])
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
OpCase Rounded(OpCase op_case, DType narrow) {
  if (float* dropout = DropoutOf(op_case.op); dropout != nullptr && *dropout > 0) {
    *dropout = 0;
    op_case.inputs.pop_back();
  }
  const Signature signature = NarrowSignature(op_case, narrow);
  for (size_t i = 0; i < op_case.inputs.size(); ++i) {
    if (signature.inputs[i].dtype != narrow) continue;
    auto& value = op_case.inputs[i].value;
    value = [exact = value, narrow](int64_t index) {
      return VisitDType(narrow, [&](auto /*name*/, auto one) {
        return static_cast<float>(static_cast<decltype(one)>(static_cast<float>(exact(index))));
      });
    };
  }
  return op_case;
}

}  // namespace

Signature NarrowSignature(const OpCase& op_case, DType narrow) {
  Signature signature = op_case.MakeSignature();
  // A table that is frozen in bfloat16 is so in any precision.
  const auto store = [&](TensorType& type, Storage storage) {
    const bool may = storage == Storage::kNarrow || storage == Storage::kEither;
    if (may && !IsNarrow(type.dtype)) type.dtype = narrow;
  };
  const OpTraits traits = TraitsOf(op_case.op, signature.inputs, signature.outputs);
  const bool is_map = std::holds_alternative<op::Map>(op_case.op);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (is_map && signature.inputs[i].elements() < signature.outputs[0].elements()) continue;
    store(signature.inputs[i], traits.inputs[i]);
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    store(signature.outputs[i], traits.outputs[i]);
  }
  return signature;
}

void CrossCheck(const OpCase& op_case, Backend& device, Backend& cpu, Precision precision) {
  const DType stored = StoredType(precision);
  const OpCase checked = IsNarrow(stored) ? Rounded(op_case, stored) : op_case;
  const std::vector<HostTensor> expected = CaseRunner(cpu, checked).Run();
  const Signature signature =
      IsNarrow(stored) ? NarrowSignature(checked, stored) : checked.MakeSignature();
  CaseRunner runner(device, checked, signature);
  const std::vector<HostTensor> actual = runner.Run(CaseRunner::Launch::kCaptured);
  const InnerRounding inner = InnerRoundingOf(signature, runner.implementation());
  std::vector<std::vector<double>> spreads(expected.size());
  if (inner != InnerRounding::kNothing && AttentionOf(checked.op) != nullptr) {
    spreads = AttentionSpreads(checked);
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto* map = std::get_if<op::Map>(&checked.op);
    const Tolerance tolerance =
        ToleranceOf(map != nullptr && i < map->stored(), expected[i], actual[i].type.dtype, inner);
    const std::string fault = Disagreement(actual[i], expected[i].values, tolerance, spreads[i]);
    if (!fault.empty()) throw RunFailed("output {} of '{}' {}", i, runner.implementation(), fault);
  }
}

}  // namespace lionet
