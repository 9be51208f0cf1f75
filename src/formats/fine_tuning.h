// From `lionet import --data` to the parts of a job that fine-tune a published model: its input
// layers, and a recipe that follows from the size of the data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lionet/input.pb.h"
#include "lionet/shape.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct DataOptions {
  // Those that are given, as they are given.
  std::vector<std::string> Files() const;

  std::vector<std::string> data;
  std::optional<std::string> test_data;
  std::optional<std::string> labels;
  std::optional<std::string> test_labels;
  std::optional<std::string> label_column;
  std::vector<std::string> text_columns;
  std::optional<std::string> encoding;
};

// Samples that each have a class.
struct LabelledData {
  // The settings of the input layers, but for the batch and `hold_out`.
  StoreProto train;
  std::optional<StoreProto> test;
  Shape shape;  // Of a record.
  int64_t records = 0;
  int64_t classes = 0;
  std::vector<std::string> class_names;  // None if the labels are numbers in an array.
  std::vector<int32_t> lengths;          // Of records of token ids, without their padding.
};

// Reads the data as training will, so what is wrong with it is said now. `reading` has the model's
// own settings. Only a folder of images or a table of texts keeps its `shape` and its crops; any
// other data has the shape of its records. With a `target_size` there are no classes. `name` is the
// input layer's, and so that of its array in a .npz.
LabelledData ReadLabelledData(const DataOptions& options, const StoreProto& reading,
                              const std::string& name = "data");

struct Recipe {
  int64_t batch = 1;  // The samples or rows of a step.
  double hold_out = 0;
  std::string settings{};  // The job's own fields, as its text.
};

// AdamW at `rate`, with a warm-up and a cosine, for `epochs` or, if the set is so small that those
// have too few steps, for more. `samples` counts those that are held out too.
Recipe FineTuningRecipe(int64_t samples, int64_t batch, double hold_out, int64_t epochs,
                        double rate);
// The same, with the batch, the held-out part and the epochs that suit so many labelled samples.
Recipe ClassifierRecipe(const LabelledData& data, double rate);

// The input layers of all phases, as text inside `neuralnet`. `more` is further text for each
// `store_conf`.
std::string InputLayersText(const std::string& name, const std::string& type,
                            const StoreProto& train, const std::optional<StoreProto>& test,
                            const Recipe& recipe, const std::string& more = "");

}  // namespace lionet
