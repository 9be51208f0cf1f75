#include "net/onnx/call.h"

#include <algorithm>

#include "base/fail.h"

namespace lionet::onnx {

const Array& Call::operator[](size_t input) const {
  if (input >= inputs.size() || inputs[input] == nullptr || inputs[input]->sequence) {
    throw BadInput("it needs a tensor as input {}", input + 1);
  }
  return inputs[input]->array;
}

bool Call::Has(size_t input) const {
  return input < inputs.size() && inputs[input] != nullptr && (*this)[input].elements() > 0;
}

std::optional<Array> Call::Optional(size_t input) const {
  return Has(input) ? std::optional((*this)[input]) : std::nullopt;
}

Arrays Call::All() const {
  Arrays arrays = {(*this)[0]};
  for (size_t i = 1; i < inputs.size(); ++i) arrays.push_back((*this)[i]);
  return arrays;
}

const Arrays& Call::Sequence(size_t input) const {
  if (input >= inputs.size() || inputs[input] == nullptr || !inputs[input]->sequence) {
    throw BadInput("it needs a sequence as input {}", input + 1);
  }
  return *inputs[input]->sequence;
}

const AttributeProto* Call::Find(std::string_view name) const {
  const auto found = std::ranges::find(node.attribute(), name, &AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

const AttributeProto& Call::Required(std::string_view name) const {
  if (const AttributeProto* found = Find(name)) return *found;
  throw BadInput("it lacks the attribute '{}'", name);
}

int64_t Call::Int(std::string_view name, int64_t otherwise) const {
  return Find(name) != nullptr ? std::clamp(Find(name)->i(), -kMaxElements, kMaxElements)
                               : otherwise;
}

double Call::Float(std::string_view name, double otherwise) const {
  return Find(name) != nullptr ? Find(name)->f() : otherwise;
}

std::string Call::Text(std::string_view name, const char* otherwise) const {
  return Find(name) != nullptr ? Find(name)->s() : otherwise;
}

Shape Call::Ints(std::string_view name, Shape otherwise) const {
  if (Find(name) == nullptr) return otherwise;
  Shape numbers;
  for (const int64_t number : Find(name)->ints()) {
    numbers.push_back(std::clamp(number, -kMaxElements, kMaxElements));
  }
  return numbers;
}

Shape Call::IntsOrInput(std::string_view name, size_t input, Shape otherwise) const {
  return Has(input) ? IntegersOf((*this)[input]) : Ints(name, std::move(otherwise));
}

double Call::Number(size_t input) const {
  if (const std::optional<double> number = (*this)[input].Single()) return *number;
  throw BadInput("its input {} must be one constant number", input + 1);
}

Axes CheckedAxes(const Shape& axes, int rank) {
  Axes checked;
  for (const int64_t axis : axes) {
    checked.push_back(CheckedAxis(axis, rank));
    if (std::ranges::count(checked, checked.back()) > 1) {
      throw BadInput("it names axis {} twice", axis);
    }
  }
  return checked;
}

Array ByChannel(const Array& vector, const Array& x) {
  return Reshape(vector, WithSize(Shape(x.rank(), 1), CheckedAxis(1, x.rank()), x.size(1)));
}

}  // namespace lionet::onnx
