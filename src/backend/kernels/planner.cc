#include "backend/kernels/planner.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"

namespace lionet::kernels {
namespace {

// Larger groups gain nothing in these kernels, and many drivers refuse them kernel by kernel.
constexpr int kLargestGroup = 256;

// Leaves room for the indices of threads and tiles that overhang a tensor.
constexpr int64_t kLargestNarrowIndex = int64_t{1} << 30;

uint64_t Bytes(int64_t elements) { return static_cast<uint64_t>(elements) * sizeof(float); }

// The inputs of an op have at most one type of 16 bits, and so have its outputs.
std::optional<DType> NarrowType(const std::vector<TensorType>& types) {
  const auto found = std::ranges::find_if(types, IsNarrow, &TensorType::dtype);
  return found != types.end() ? std::optional(found->dtype) : std::nullopt;
}

}  // namespace

Source::Source(std::string_view entry, std::vector<std::string_view> files)
    : entry_(entry), files_(std::move(files)) {
  Define("ENTRY_" + entry_);
}

Source& Source::Define(std::string_view name, int64_t value) {
  largest_constant_ = std::max(largest_constant_, value);
  return DefineText(name, std::to_string(value));
}

Source& Source::DefineFloat(std::string_view name, float value) {
  return DefineText(name, FloatLiteral(value));
}

Source& Source::DefineText(std::string_view name, std::string_view text) {
  constants_ += fmt::format("#define {} {}\n", name, text);
  return *this;
}

Source& Source::DefineByAxis(std::string_view name, const Shape& values) {
  largest_constant_ = std::max(largest_constant_, std::ranges::max(values));
  std::string choices;
  for (size_t axis = 0; axis + 1 < values.size(); ++axis) {
    choices += fmt::format("(axis) == {} ? {} : ", axis, values[axis]);
  }
  return DefineText(fmt::format("{}(axis)", name), fmt::format("({}{})", choices, values.back()));
}

Source& Source::Exact() {
  exact_ = true;
  return *this;
}

Source& Source::Dynamic(uint64_t bytes) {
  dynamic_bytes_ = bytes;
  return *this;
}

Source& Source::Input(std::string_view name, int index, int64_t start) {
  names_.emplace_back(name);
  operands_.push_back({Operand::Role::kInput, index, static_cast<uint64_t>(start)});
  return *this;
}

Source& Source::Output(std::string_view name, int index, int64_t start) {
  names_.emplace_back(name);
  operands_.push_back({Operand::Role::kOutput, index, static_cast<uint64_t>(start)});
  return *this;
}

Source& Source::Scratch(std::string_view name, int64_t start) {
  names_.emplace_back(name);
  operands_.push_back({Operand::Role::kScratch, 0, static_cast<uint64_t>(start)});
  return *this;
}

Planner::Planner(const Signature& signature, const DeviceLimits& limits)
    : signature_(signature), limits_(limits) {}

int Planner::GroupSize(int64_t local_bytes_a_thread) const {
  uint64_t size = std::min(limits_.group_size, kLargestGroup);
  if (local_bytes_a_thread > 0) size = std::min(size, limits_.local_memory / local_bytes_a_thread);
  return static_cast<int>(std::bit_floor(std::max<uint64_t>(size, 1)));
}

int Planner::Width(int64_t run) const {
  const auto aligned = static_cast<int64_t>(signature_.alignment / sizeof(float));
  return static_cast<int>(std::gcd(run, std::min<int64_t>(aligned, 4)));
}

int Planner::Widest(int64_t run) const {
  const bool narrow = NarrowType(signature_.inputs) || NarrowType(signature_.outputs);
  return narrow && run % 8 == 0 && Width(run) == 4 ? 8 : Width(run);
}

int Planner::Width(int64_t run, int64_t elements) const {
  return elements < int64_t{kLargestGroup} * limits_.compute_units ? 1 : Widest(run);
}

int64_t Planner::ReserveScratch(int64_t floats) {
  const uint64_t start = RoundUp(plan_.scratch_bytes, kAlignment);
  plan_.scratch_bytes = start + Bytes(floats);
  return static_cast<int64_t>(start / sizeof(float));
}

void Planner::AddElementwise(Source source, int64_t count, int width) {
  source.Define("COUNT", count).Define("WIDTH", width);
  const int group_size = GroupSize();
  Add(std::move(source), CeilDiv(count, int64_t{width} * group_size), group_size);
}

void Planner::AddGroups(Source source, int64_t groups, int group_size) {
  source.Define("GROUP", group_size);
  Add(std::move(source), groups, group_size);
}

void Planner::Add(Source source, int64_t groups, int group_size) {
  if (groups > std::numeric_limits<int32_t>::max()) {
    throw RunFailed("{} on {} needs {} work groups, past the limit of 2^31; use a smaller batch",
                    OpName(signature_.op), ToString(output(0)), groups);
  }
  auto largest = static_cast<int64_t>(plan_.scratch_bytes / sizeof(float));
  largest = std::max(largest, source.largest_constant_);
  for (const auto* types : {&signature_.inputs, &signature_.outputs}) {
    for (const TensorType& type : *types) largest = std::max(largest, type.elements());
  }
  const bool exact = source.exact_;
  const std::optional<DType> loaded = NarrowType(signature_.inputs);
  const std::optional<DType> stored = NarrowType(signature_.outputs);
  source.Define("WIDE_INDEX", largest > kLargestNarrowIndex ? 1 : 0)
      .Define("LOADS_FP16", (loaded ? loaded : stored) == DType::kFloat16 ? 1 : 0)
      .Define("STORES_FP16", (stored ? stored : loaded) == DType::kFloat16 ? 1 : 0)
      .Define("EXACT", exact ? 1 : 0)
      .Define("IS_GPU", limits_.is_gpu ? 1 : 0);

  std::string text = source.constants_ + DeclareOperands(source);
  text += EmbeddedFiles().at("prelude");
  for (const std::string_view file : source.files_) text += EmbeddedFiles().at(file);
  if (plan_.implementation.empty()) plan_.implementation = source.entry_;
  for (Operand& operand : source.operands_)
    operand.offset *= TensorType{{}, TypeOf(operand)}.bytes();
  plan_.launches.push_back({std::move(text),
                            source.entry_,
                            groups,
                            group_size,
                            source.operands_,
                            exact,
                            {},
                            source.dynamic_bytes_});
}

DType Planner::TypeOf(const Operand& operand) const {
  if (operand.role == Operand::Role::kScratch) return DType::kFloat32;
  const bool is_input = operand.role == Operand::Role::kInput;
  return (is_input ? signature_.inputs : signature_.outputs)[operand.index].dtype;
}

std::string Planner::DeclareOperands(const Source& source) const {
  std::vector<std::string> buffers;
  std::vector<std::string> bindings;
  std::vector<std::string> pointers;
  for (size_t i = 0; i < source.operands_.size(); ++i) {
    const Operand& operand = source.operands_[i];
    const bool is_input = operand.role == Operand::Role::kInput;
    const std::string type =
        fmt::format("{}{}", is_input ? "const " : "", TypeName(TypeOf(operand)));
    buffers.push_back(fmt::format("BUFFER({}, {}, {})", type, source.names_[i],
                                  is_input ? "RESTRICT_INPUT" : "RESTRICT"));
    bindings.push_back(fmt::format("BIND({}, {})", type, source.names_[i]));
    pointers.push_back(fmt::format("GLOBAL {}* {}", type, source.names_[i]));
  }
  return fmt::format(
      "#define ENTRY_PARAMETERS {}\n#define BIND_OPERANDS AWAIT_EARLIER_KERNELS; {}\n"
      "#define OPERANDS {}\n#define PASS_OPERANDS {}\n",
      Join(buffers), Join(bindings, "; "), Join(pointers), Join(source.names_));
}

Strides::Strides(const Shape& shape, const Shape& strides) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!axes_.empty() && strides[axis] == axes_.back().size * axes_.back().stride) {
      axes_.back().size *= shape[axis];
    } else {
      axes_.push_back({shape[axis], strides[axis]});
    }
  }
}

std::string Strides::Offset(std::string_view index) const {
  std::vector<std::string> terms;
  int64_t inside = 1;
  for (const Axis& axis : axes_) {
    // Unsigned, so that a random draw's sums wrap around.
    std::string term = fmt::format("(UIndex)({}) / {}u", index, inside);
    if (&axis != &axes_.back()) term += fmt::format(" % {}u", axis.size);
    if (axis.stride != 0) terms.push_back(fmt::format("{} * {}u", term, axis.stride));
    inside *= axis.size;
  }
  return terms.empty() ? "0" : fmt::format("(Index)({})", Join(terms, " + "));
}

int64_t Strides::run() const { return !axes_.empty() && axes_[0].stride == 1 ? axes_[0].size : 1; }

int64_t Strides::stay() const { return !axes_.empty() && axes_[0].stride == 0 ? axes_[0].size : 1; }

int64_t FloorPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value)));
}

int64_t CeilPowerOfTwo(int64_t value) { return FloorPowerOfTwo(2 * value - 1); }

std::string_view TypeName(DType dtype) {
  if (dtype == DType::kFourBit) return "uint";  // The words of its blocks.
  return dtype == DType::kInt32 ? "int" : IsNarrow(dtype) ? "Narrow" : "float";
}

std::string FloatLiteral(float value) {
  return fmt::format("FLOAT_BITS({:#010x}u)", std::bit_cast<uint32_t>(value));
}

}  // namespace lionet::kernels
