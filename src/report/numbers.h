// Numbers as the page writes them.
#pragma once

#include <cstdint>
#include <string>

namespace lionet::report {

// "12,345".
std::string Count(int64_t count);
// "1 sample", "12,345 samples".
std::string Count(int64_t count, const std::string& one, const std::string& many);

// With four decimals below 10, as `lionet test` prints it: "0.9130", "21.47", "48,210", "3.1e-07".
// A dash if it is not finite.
std::string Number(double value);

// With this many decimals, and its thousands grouped.
std::string Fixed(double value, int decimals);
// The decimals that show `digits` digits of `size`.
int DecimalsFor(double size, int digits);

// "93%", "0.4%", "<0.1%".
std::string Percent(double fraction);

}  // namespace lionet::report
