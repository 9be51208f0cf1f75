#include "backend/cpu/widened.h"

#include <vector>

#include "backend/cpu/blocks.h"

namespace lionet::cpu {
namespace {

struct WideCopy {
  bool is_output = false;
  size_t index = 0;
  int64_t count = 0;
  int64_t start = 0;  // In the scratch.
};

void Convert(Team team, Numbers from, int64_t count, Numbers to) {
  team.For(count, 1,
           [&](Share share) { CopyNumbers(from + share.begin, share.size(), to + share.begin); });
}

}  // namespace

std::optional<Routine> PlanWidened(
    const Signature& signature, Team team,
    const std::function<std::optional<Routine>(const Signature&)>& plan) {
  Signature wide = signature;
  std::vector<WideCopy> copies;
  for (auto* types : {&wide.inputs, &wide.outputs}) {
    for (size_t i = 0; i < types->size(); ++i) {
      if (!IsNarrow((*types)[i].dtype)) continue;
      (*types)[i].dtype = DType::kFloat32;
      copies.push_back({types == &wide.outputs, i, (*types)[i].elements()});
    }
  }
  std::optional<Routine> routine = plan(wide);
  if (!routine || copies.empty()) return routine;
  for (WideCopy& copy : copies) {
    copy.start = RoundUp(routine->scratch_floats, kGrain);
    routine->scratch_floats = copy.start + copy.count;
  }
  routine->run = [copies, team, run = routine->run](const Arguments& narrow) {
    Arguments arguments = narrow;
    for (const auto& [is_output, index, count, start] : copies) {
      const Buffer floats = narrow.scratch.View(start * sizeof(float), count * sizeof(float));
      (is_output ? arguments.outputs : arguments.inputs)[index] = floats;
      if (!is_output) Convert(team, {Input<void>(narrow, index), true}, count, Data(floats));
    }
    run(arguments);
    for (const auto& [is_output, index, count, start] : copies) {
      if (!is_output) continue;
      Convert(team, Output(arguments, index), count, {Output<void>(narrow, index), true});
    }
  };
  return routine;
}

}  // namespace lionet::cpu
