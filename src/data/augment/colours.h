// Changes of an image's colours, by torchvision's formulas. An image is grey or RGB, and its values
// stay between black and white. A factor of 1 changes nothing.
#pragma once

#include "data/augment/planes.h"

namespace lionet::augment {

// Each scales the distance from something: black, the mean grey, the pixel's own grey, and a blur.
void ScaleBrightness(const Planes& image, float factor);
void ScaleContrast(const Planes& image, float factor);
void ScaleSaturation(const Planes& image, float factor);
void ScaleSharpness(const Planes& image, float factor);

// By this share of the colour circle.
void TurnHue(const Planes& image, float turn);
// Keeps the highest of the 8 bits of each value.
void Posterize(const Planes& image, int bits);
// Inverts the values from this share of white on.
void Solarize(const Planes& image, float threshold);
// Stretches each channel from black to white.
void AutoContrast(const Planes& image);
// Flattens each channel's histogram of 256 levels.
void Equalize(const Planes& image);

float Mean(std::span<const float> values);

}  // namespace lionet::augment
