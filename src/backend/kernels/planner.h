// What the plans of all ops are built with: the source of one launch, and the plan so far.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backend/kernels/plan.h"

namespace lionet::kernels {

// The text of each .cl file of this folder, by its name without the ending. The build writes it.
const std::map<std::string_view, std::string_view>& EmbeddedFiles();

// The files, constants and named pointers of one kernel. A file may hold several kernels, each
// behind `#ifdef ENTRY_<its name>`.
class Source {
 public:
  Source(std::string_view entry, std::vector<std::string_view> files);

  Source& Define(std::string_view name, int64_t value = 1);
  Source& DefineFloat(std::string_view name, float value);
  Source& DefineText(std::string_view name, std::string_view text);
  // As `name(axis)`.
  Source& DefineByAxis(std::string_view name, const Shape& values);

  // See Launch::exact.
  Source& Exact();
  // See Launch::dynamic_bytes.
  Source& Dynamic(uint64_t bytes);

  // `start` counts elements.
  Source& Input(std::string_view name, int index, int64_t start = 0);
  Source& Output(std::string_view name, int index, int64_t start = 0);
  Source& Scratch(std::string_view name, int64_t start);

 private:
  friend class Planner;

  std::string entry_;
  std::vector<std::string_view> files_;
  std::string constants_;
  int64_t largest_constant_ = 0;
  bool exact_ = false;
  uint64_t dynamic_bytes_ = 0;
  std::vector<std::string> names_;
  std::vector<Operand> operands_;  // Their offsets count elements as yet.
};

class Planner {
 public:
  Planner(const Signature& signature, const DeviceLimits& limits);

  const Signature& signature() const { return signature_; }
  const DeviceLimits& limits() const { return limits_; }
  const Shape& input(size_t index) const { return signature_.inputs[index].shape; }
  const Shape& output(size_t index) const { return signature_.outputs[index].shape; }

  // The largest group, a power of two, whose threads can each have so much local memory.
  int GroupSize(int64_t local_bytes_a_thread = 0) const;
  // How many elements, 1, 2 or 4, can move at once in a tensor made of runs of this length.
  int Width(int64_t run) const;
  // The same, or 8 where the op has a tensor of 16 bits, of which that is 16 bytes.
  int Widest(int64_t run) const;
  // Widest, but 1 where `elements` are so few that more threads are worth more.
  int Width(int64_t run, int64_t elements) const;

  // Returns where the floats start.
  int64_t ReserveScratch(int64_t floats);
  // Adds a launch of independent threads, each with WIDTH of COUNT elements.
  void AddElementwise(Source source, int64_t count, int width);
  // Adds a launch of groups of GROUP threads.
  void AddGroups(Source source, int64_t groups, int group_size);

  // The first launch's entry, unless set.
  void set_implementation(std::string name) { plan_.implementation = std::move(name); }
  const Plan& plan() const { return plan_; }

 private:
  void Add(Source source, int64_t groups, int group_size);
  DType TypeOf(const Operand& operand) const;
  std::string DeclareOperands(const Source& source) const;

  const Signature& signature_;
  DeviceLimits limits_;
  Plan plan_;
};

// The offset of an element of a tensor, given how far a step along each axis moves.
class Strides {
 public:
  Strides(const Shape& shape, const Shape& strides);

  // As source text, for the element's row-major index in `shape`.
  std::string Offset(std::string_view index) const;
  // The length of the runs of elements that lie side by side.
  int64_t run() const;
  // The length of the runs of elements that are all the same one.
  int64_t stay() const;

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };
  std::vector<Axis> axes_;  // Innermost first, with neighbours merged where they can be.
};

// The powers of two next to a positive value.
int64_t FloorPowerOfTwo(int64_t value);
int64_t CeilPowerOfTwo(int64_t value);

// As the kernels name it.
std::string_view TypeName(DType dtype);

// Source text with exactly the bits of `value`.
std::string FloatLiteral(float value);

}  // namespace lionet::kernels
