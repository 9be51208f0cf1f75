// Feeds that tell a micro-batch about its whole batch, or in an evaluation about the whole set.
// With them each micro-batch divides by what PyTorch would, were the batch not cut.
#pragma once

#include <string_view>

namespace lionet {

// One float: the factor that gives an input's kWeightField a mean of 1.
inline constexpr std::string_view kWeightScaleFeed = "weight scale";
// Likewise for the weights of its labels, of which the ignored have none.
inline constexpr std::string_view kLabelScaleFeed = "label scale";
// Each class's share of those. The feed's `columns` count the classes.
inline constexpr std::string_view kClassSharesFeed = "class shares";
// One float: under mixup or CutMix, how much a row's own labels count beside its partner's.
inline constexpr std::string_view kMixShareFeed = "mix share";

}  // namespace lionet
