// A drawing of a job's training net, in Graphviz's language.
#pragma once

#include <string>

#include "train/model.h"

namespace lionet {

// A box a layer, with its shape, its parameters and, among several workers, who computes what.
std::string DrawNet(const Model& model);

}  // namespace lionet
