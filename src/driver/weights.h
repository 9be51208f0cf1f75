// Saved weights, matched by name to a net's parameters, and what else a command needs to use them.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "driver/origin.h"
#include "runtime/device.h"

namespace lionet {

// "a, b and 20 more".
std::string SomeNames(std::vector<std::string> names);

// Drops the tensors that no parameter takes, and says what is loaded, left out or of another shape.
// Returns the names of the last.
std::set<std::string> KeepFitting(const ParameterTable& table, Saved& saved);

struct Trained {
  std::vector<float> values;  // The table's block 0.
  std::string vocabulary;     // Of a character model, if its checkpoint has one.
};

// `options.checkpoint`, else the workspace's newest, else `checkpoint_path`. Throws if they lack a
// parameter other than the `unused`.
Trained LoadTrained(const Job& job, const RunOptions& options, const ParameterTable& table,
                    const std::set<std::string>& unused = {});

// For a model that runs in this process.
Device OpenOwnDevice(const Job& job, const RunOptions& options);

// To standard output, at once. Throws if it cannot.
void PrintResult(std::string_view text);

}  // namespace lionet
