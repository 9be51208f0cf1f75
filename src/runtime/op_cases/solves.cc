// The op table's cases of Solve.
#include <cmath>

#include "runtime/op_cases/list.h"

namespace lionet {
namespace {

class Solves : public CaseList {
 public:
  Solves() {
    using enum op::Solve::Form;
    AddSystems("odd", kTinyUnaligned, {}, {3, 5, 2});
    AddSystems("one_equation", kTiny, {}, {2, 1, 3});
    AddSystems("many", kLarge, {}, {301, 8, 1});
    AddSystems("more_rows_than_threads", kLargeUnaligned, {}, {1, 259, 37});
    AddSystems("lower", kTinyUnaligned, {kLower}, {2, 5, 3});
    AddSystems("unit_upper", kTiny, {kUpper, true}, {2, 4, 1});
    AddSystems("upper", kLarge, {kUpper}, {3, 67, 70});
    AddSystems("unit_lower", kLargeUnaligned, {kLower, true}, {5, 23, 33});

    // Singular by a rounded pivot; sound, though badly scaled; singular by a column of zeros.
    Add("singular", kTiny, op::Solve{},
        {Listed({{3, 3, 3}}, {1,    2,    3, 4, 5, 6, 7, 8, 9,  //
                              1e-9, 2e-9, 0, 0, 0, 5, 3, 1, 0,  //
                              1,    0,    2, 3, 0, 4, 5, 0, 7}),
         Floats({3, 3, 2})});
    Add("singular_triangle", kTiny, op::Solve{kLower},
        {Listed({{2, 2, 2}}, {1, 5, 2, 0, 1e-9, 5, 2, 3}), Floats({2, 2, 2})});
  }

 private:
  // `sides` is the shape of b. One entry of each row outweighs the rest, which keeps the condition
  // small. In a general matrix it is off the diagonal, so that rows must be swapped. What may not
  // be read is NaN.
  void AddSystems(const std::string& name, Form form, op::Solve solve, const Shape& sides) {
    const int64_t n = sides[1];
    const auto entry = [=, random = Floats({sides[0], n, n}).value](int64_t i) {
      const int64_t row = i / n % n;
      const int64_t column = i % n;
      const double small = random(i) / std::sqrt(static_cast<double>(n));
      if (solve.form == op::Solve::kGeneral) return column == (row + 2) % n ? small - 3 : small;
      if (row == column) return solve.unit_diagonal ? kNan : small + 3;
      return (row > column) == (solve.form == op::Solve::kLower) ? small : kNan;
    };
    Add(name, form, solve, {{{{sides[0], n, n}}, entry}, Floats(sides)});
  }
};

}  // namespace

std::vector<OpCase> SolveCases() { return Solves().cases(); }

}  // namespace lionet
