// What Lionet knows of a layer without building it. No other code asks for a layer's type: default
// sources, predictions and the rules against mistaken jobs all go by these. The defaults are safe.
#pragma once

#include <span>

namespace lionet {

enum class Role {
  kHidden,
  kInput,      // Reads the records that its `store_conf` describes.
  kTextInput,  // The same, where the records are windows of a text.
  kGenerator,  // Has no source, and reads no records.
  kLabels,     // Makes labels of an input's records. Later losses read it by default.
  kLoss,       // Compares its first source with the labels or targets of its second.
  kMetric,     // The same, but only reports.
  kOutput,     // Writes its source to a file.
};

// What a layer's values are to a user.
enum class Meaning { kFeatures, kClassScores, kClassProbabilities, kYesScores, kTargets };

// How the values of a layer's output derive from those of its sources.
enum class Flow {
  kMixes,        // Each may depend on the whole sample.
  kElementwise,  // Each is computed from those at its own place.
  kAlongAxis,    // Each is computed from those that differ from its place only along `axis`.
  kCopies,       // They are the source's values times `factor`, in order.
  kResamples,    // The same, but cropped, scaled or pooled within each channel.
  kReorders,     // They are the source's values, with the axes in another order.
  kCuts,         // Each consumer gets one of `parts` equal parts along `axis`.
  kJoins,        // They are its sources', joined along `axis`.
  kStacks,       // The same, along a new `axis`.
  kPicks,        // They are the entries `picked` of `axis`, or else one entry for each time step.
  kLooksUp,      // Each time step reads one index of the source, `ahead` of its own.
};

struct LayerTraits {
  Role role = Role::kHidden;
  // For a loss, that of its first source; otherwise that of its output.
  Meaning meaning = Meaning::kFeatures;
  // Whether it may add to the objective, though it is no loss.
  bool has_objective = false;
  // A setting that the job must give, as "block.field".
  const char* required = nullptr;
  // Whether that is its number of outputs, which before a loss the data may tell instead.
  bool data_may_size = false;
  // Whether the net's `lora` may name it.
  bool takes_adapter = false;
  // It computes whole groups of this many samples, and pads the last.
  int group = 1;

  Flow flow = Flow::kMixes;
  int axis = 0;  // As a job counts: 0 is the batch, and -1 the last.
  int parts = 1;
  int ahead = 0;
  std::span<const int> picked = {};
  double factor = 1;
  bool moves_at_random = false;  // Whether training shifts or flips its images.
  bool crops_at_random = false;  // Whether, if they shrink, training cuts them anywhere.
  bool last_is_mask = false;     // Whether its last source only says what to leave out.
};

}  // namespace lionet
