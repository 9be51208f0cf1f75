// Saved weights, matched by name to a net's parameters, and what else a command needs to use them.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "driver/saved.h"
#include "lionet/run.h"
#include "runtime/device.h"
#include "train/state/state_io.h"

namespace lionet {

// "a, b and 20 more".
std::string SomeNames(std::vector<std::string> names);

// Whether a stored tensor can be a parameter of the wanted shape.
bool FitsShape(Shape stored, Shape wanted);

// Those of the wanted tensors that `saved` has. Throws unless each fits and is finite.
FileTensors FindTensors(const Saved& saved, const std::vector<StateTensor>& wanted);
// The same, but it also throws if a parameter is missing.
FileTensors FindWeights(const Job& job, const Saved& saved, const std::vector<StateTensor>& wanted);

struct StartingWeights {
  Saved merged;                   // Only the tensors that parameters take. A later file wins.
  std::set<std::string> misfits;  // Parameters that a file has in another shape.

  // Whether it is an adapter that no file has. Its initial values leave the base as it is.
  bool IsNewAdapter(const Parameter& parameter) const;
};

// The files and models' folders of `checkpoint_path`. It says what is loaded and left out, and
// throws if one gives no parameter.
StartingWeights ReadStartingWeights(const Job& job, const ParameterTable& table);
// Throws if a parameter is missing, other than a new adapter.
FileTensors FindWeights(const Job& job, const StartingWeights& start,
                        const std::vector<StateTensor>& wanted);

struct Trained {
  std::shared_ptr<const StateIo> files;
  std::string vocabulary;  // Of a character model, if its checkpoint has one.
  std::set<std::string> unused;

  // Empty for an unused parameter.
  RangeReader operator()(const Parameter& parameter) const {
    return unused.contains(parameter.name) ? nullptr : files->Reader(parameter, 0);
  }
  // The table's block 0.
  std::vector<float> Values(const ParameterTable& table) const;
};

// From `saved`, else from `checkpoint_path`. Throws if they lack a parameter other than the
// `unused`.
Trained OpenTrained(const Job& job, const std::optional<Saved>& saved, const ParameterTable& table,
                    const std::set<std::string>& unused = {});

// For a model that runs in this process.
Device OpenOwnDevice(const Job& job, const RunOptions& options);

// To standard output, at once. Throws if it cannot.
void PrintResult(std::string_view text);

}  // namespace lionet
