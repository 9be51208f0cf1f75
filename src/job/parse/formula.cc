#include "job/parse/formula.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"

namespace lionet {
namespace {

struct Binary {
  std::string_view sign;
  int strength;
  double (*apply)(double, double);
};

constexpr double Truth(bool holds) { return holds ? 1 : 0; }

// Each sign comes before any that it starts with.
constexpr std::array<Binary, 14> kBinaries = {{
    {"||", 1, [](double a, double b) { return Truth(a != 0 || b != 0); }},
    {"&&", 2, [](double a, double b) { return Truth(a != 0 && b != 0); }},
    {"==", 3, [](double a, double b) { return Truth(a == b); }},
    {"!=", 3, [](double a, double b) { return Truth(a != b); }},
    {"<=", 3, [](double a, double b) { return Truth(a <= b); }},
    {">=", 3, [](double a, double b) { return Truth(a >= b); }},
    {"<", 3, [](double a, double b) { return Truth(a < b); }},
    {">", 3, [](double a, double b) { return Truth(a > b); }},
    {"+", 4, [](double a, double b) { return a + b; }},
    {"-", 4, [](double a, double b) { return a - b; }},
    {"*", 5, [](double a, double b) { return a * b; }},
    {"//", 5, [](double a, double b) { return std::floor(a / b); }},
    {"/", 5, [](double a, double b) { return a / b; }},
    {"%", 5, [](double a, double b) { return a - b * std::floor(a / b); }},
}};

bool IsInName(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

class Calculator {
 public:
  Calculator(std::string_view formula, const std::function<std::string(std::string_view)>& lookup)
      : formula_(formula), rest_(formula), lookup_(lookup) {}

  double Whole() {
    const double result = Choice(0);
    SkipSpaces();
    if (!rest_.empty()) Refuse("an operator");
    if (!std::isfinite(result)) throw BadInput("$({}) is no finite number", Excerpt(formula_));
    return result;
  }

 private:
  [[noreturn]] void Refuse(std::string_view wanted) const {
    throw BadInput("$({}) needs {} {}", Excerpt(formula_), wanted,
                   rest_.empty() ? "at its end" : fmt::format("before '{}'", Excerpt(rest_, 20)));
  }

  void SkipSpaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

  bool Take(std::string_view sign) {
    SkipSpaces();
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  double Choice(int depth) {
    const double condition = Chain(1, depth);
    if (!Take("?")) return condition;
    const double yes = Choice(depth + 1);
    if (!Take(":")) Refuse("a ':'");
    const double no = Choice(depth + 1);
    return condition != 0 ? yes : no;
  }

  // Operands joined by operators of at least this strength.
  double Chain(int strength, int depth) {
    double left = Operand(depth);
    while (true) {
      SkipSpaces();
      const auto* const next = std::ranges::find_if(
          kBinaries, [&](const Binary& binary) { return rest_.starts_with(binary.sign); });
      if (next == kBinaries.end() || next->strength < strength) return left;
      Take(next->sign);
      left = next->apply(left, Chain(next->strength + 1, depth));
    }
  }

  double Operand(int depth) {
    if (depth > kMaxNesting) {
      throw BadInput("$({}) is past the limit of {} levels", Excerpt(formula_, 20), kMaxNesting);
    }
    if (Take("-")) return -Operand(depth + 1);
    if (Take("!")) return Truth(Operand(depth + 1) == 0);
    if (Take("sqrt(")) return std::sqrt(Bracketed(depth));
    if (Take("(")) return Bracketed(depth);
    Take("$");
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, IsInName));
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0) return Number();
    Take(name);
    return Named(name);
  }

  double Bracketed(int depth) {
    const double inside = Choice(depth + 1);
    if (!Take(")")) Refuse("a ')'");
    return inside;
  }

  double Number() {
    double number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) Refuse("a number or a name");
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  double Named(std::string_view name) const {
    const std::string text = name == "true" || name == "false" ? std::string(name) : lookup_(name);
    if (text == "true" || text == "false") return Truth(text == "true");
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      throw BadInput("$({}) needs a number, but {} is {}", Excerpt(formula_), Excerpt(name),
                     Excerpt(text));
    }
    return number;
  }

  std::string_view formula_;
  std::string_view rest_;
  const std::function<std::string(std::string_view)>& lookup_;
};

}  // namespace

double Evaluate(std::string_view formula,
                const std::function<std::string(std::string_view)>& lookup) {
  return Calculator(formula, lookup).Whole();
}

std::string NumberText(double number) {
  constexpr double kExact = 0x1p53;
  return number == std::floor(number) && std::abs(number) <= kExact
             ? fmt::format("{}", static_cast<int64_t>(number))
             : fmt::format("{}", number);
}

}  // namespace lionet
