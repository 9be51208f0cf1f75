// The arithmetic inside a job's $( ).
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace lionet {

// Numbers, names, true and false under, from the loosest:  ?:  ||  &&  == != < <= > >=  + -
// * / // %  unary - and !, with brackets and sqrt( ). `/` is exact, `//` rounds down, and a
// comparison gives 1 or 0. `lookup` gives the text of a name's value. Throws without a place.
double Evaluate(std::string_view formula,
                const std::function<std::string(std::string_view)>& lookup);

// A whole number has no point, so that an integer field takes it.
std::string NumberText(double number);

}  // namespace lionet
