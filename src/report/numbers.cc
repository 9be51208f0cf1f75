#include "report/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lionet::report {
namespace {

// Beyond these, a number is written with an exponent.
constexpr double kLargest = 1e15;
constexpr int kMostDecimals = 9;

std::string Grouped(std::string text) {
  const size_t first = text.find_first_not_of('-');
  for (size_t end = std::min(text.find('.'), text.size()); end > first + 3; end -= 3) {
    text.insert(end - 3, ",");
  }
  return text;
}

}  // namespace

std::string Count(int64_t count) { return Grouped(std::to_string(count)); }

std::string Count(int64_t count, const std::string& one, const std::string& many) {
  return Count(count) + " " + (count == 1 ? one : many);
}

std::string Number(double value) {
  const double size = std::abs(value);
  if (size > 0 && size < 1e-3) return fmt::format("{:.2e}", value);
  return Fixed(value, size < 10 ? 4 : DecimalsFor(size, 4));
}

std::string Fixed(double value, int decimals) {
  if (!std::isfinite(value)) return "–";
  if (std::abs(value) >= kLargest || decimals > kMostDecimals) return fmt::format("{:.4g}", value);
  const std::string text = fmt::format("{:.{}f}", value, decimals);
  const bool is_zero = text.find_first_of("123456789") == std::string::npos;
  return is_zero ? fmt::format("{:.{}f}", 0.0, decimals) : Grouped(text);
}

int DecimalsFor(double size, int digits) {
  if (size == 0 || !std::isfinite(size)) return digits - 1;
  return std::max(0, digits - 1 - static_cast<int>(std::floor(std::log10(std::abs(size)))));
}

std::string Percent(double fraction) {
  if (!std::isfinite(fraction)) return "–";
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  if (fraction > 0.999 && fraction < 1) return ">99.9%";
  const bool near_an_end = (fraction > 0 && fraction < 0.1) || (fraction > 0.99 && fraction < 1);
  return fmt::format("{:.{}f}%", 100 * fraction, near_an_end ? 1 : 0);
}

}  // namespace lionet::report
