// Ops that follow each other, which a back end may run as one kernel.
#pragma once

#include <vector>

#include "runtime/backend.h"

namespace lionet {

struct Chain {
  std::vector<Signature> ops;
};

}  // namespace lionet
