// The second op of a chain, run by the threads of the first op's kernel: see epilogue.cl.
#pragma once

#include <optional>
#include <utility>

#include "backend/kernels/map_writer.h"
#include "runtime/chain.h"

namespace lionet::kernels {

class Epilogue {
 public:
  // The first op goes over a matrix [rows, columns]. Nothing if the second cannot follow it there.
  static std::optional<Epilogue> Of(const Chain& chain, int64_t rows, int64_t columns);

  // Adds the macros and operands. `results` and `inputs` have, for those of the first op's that its
  // kernel holds in registers, the text of the number for `lane`.
  MapLoads Define(int width, const std::map<int, std::string>& results,
                  const std::map<int, std::string>& inputs, Source& source) const;
  // Has it write the first op's one result, if the chain keeps that.
  void StoreResult();

  // For a kernel that leaves `shares` rows of partial sums: gives it their scratch, launches it,
  // and adds them up.
  void Launch(Source source, int64_t groups, int group_size, int64_t shares,
              Planner& planner) const;

 private:
  Epilogue(const Chain& chain, PlacedMap placed, int64_t columns)
      : chain_(&chain), placed_(std::move(placed)), columns_(columns) {}

  const Chain* chain_;
  PlacedMap placed_;
  int64_t columns_;
};

}  // namespace lionet::kernels
