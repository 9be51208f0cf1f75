// A reader gives an input layer its records. Register one under the name that jobs give as
// `store_conf.backend`:  const Registration<Reader> kIdx({"idx"}, OpenIdx);
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lionet/random.h"
#include "lionet/registry.h"
#include "lionet/shape.h"

namespace lionet {

class Job;
class LayerProto;
class StoreProto;

// A named part of each record.
struct RecordField {
  std::string name;
  DType dtype = DType::kFloat32;  // Or kInt32.
  int64_t size = 1;
};

// The fields that nets read. A mask is a label for each pixel, [H, W]. Several named labels are
// targets, of 1 for each class that the sample has and 0 for the others.
inline constexpr const char* kValuesField = "values";    // Floats, in C,H,W order, not normalised.
inline constexpr const char* kIdsField = "ids";          // Int32 tokens, in place of the values.
inline constexpr const char* kLabelField = "label";      // Int32: a class, or one for each id.
inline constexpr const char* kTargetsField = "targets";  // Floats: the numbers to predict.
// Those of documents that are packed end to end, with a number for each id.
inline constexpr const char* kSegmentsField = "segments";    // Int32, equal within a document.
inline constexpr const char* kPositionsField = "positions";  // Int32, from 0 in each document.
// Floats: how much the sample counts or, of packed documents, each id's label.
inline constexpr const char* kWeightField = "weight";

// The label of a sample or a pixel that counts in no loss or metric.
inline constexpr int32_t kIgnoredLabel = -1;

// What a split by group or by time goes by.
struct SplitKey {
  uint64_t group = 0;
  // When the first and the last of the record's answers were seen, in any unit.
  double first = 0;
  double last = 0;
};

// A table's row as its file has it: each column's name, and its text.
using Cells = std::vector<std::pair<std::string, std::string>>;

// The fields of one record that a caller wants, each with room for its numbers.
class RecordBuffer {
 public:
  // Adds the field, unless it is there. Its numbers go to `place`, or else to the buffer's memory.
  void Want(const RecordField& field, void* place = nullptr);

  // Each is empty unless a field of that name and type is wanted.
  std::span<float> Floats(std::string_view name) const;
  std::span<int32_t> Integers(std::string_view name) const;

 private:
  struct Slot {
    RecordField field;
    void* place;
    std::unique_ptr<std::byte[]> memory;
  };
  template <typename T>
  std::span<T> Numbers(std::string_view name, DType dtype) const;

  std::vector<Slot> slots_;
};

// Records in file order, read by index, so that a job's place in its data follows from the step.
//
// A data set states its fields by AddField, and overrides ReadRecord. A plain one, whose records
// are values and perhaps a label and targets, need only override the functions for single fields.
// Callers may use either form on any data set.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  // For messages: "train.csv:17", "labels.idx: record 17".
  virtual std::string Where(int64_t index) const = 0;

  const std::vector<RecordField>& fields() const { return fields_; }
  // Null if there is none of that name.
  const RecordField* FindField(std::string_view name) const;
  // Fills the wanted fields of one record. Only training has `random`, which belongs to the sample
  // and its step. All fields draw from it, so a crop of an image can move its mask alike.
  virtual void ReadRecord(int64_t index, std::optional<RandomStream> random,
                          const RecordBuffer& record) const;

  // Single fields.
  virtual void Read(int64_t index, std::span<float> values) const;
  virtual void ReadAugmented(int64_t index, RandomStream random, std::span<float> values) const;
  virtual bool has_labels() const { return FindField(kLabelField) != nullptr; }
  virtual int32_t Label(int64_t index) const;
  virtual void ReadTargets(int64_t index, std::span<float> targets) const;

  // How many threads should share the records of a batch.
  virtual int threads() const { return 1; }
  // How many records share a value, as windows do that start at every token of a text.
  virtual int64_t overlap() const { return 1; }
  // Whether the data is too large to walk through at each start. Its labels are then checked as
  // they are used.
  virtual bool streams() const { return false; }
  // A hash that tells copies of the data apart. With 0, Lionet hashes the records.
  virtual uint64_t Fingerprint() const { return 0; }
  // By default each record is a group of its own, and its place is its time.
  virtual SplitKey SplitKeyOf(int64_t index) const {
    return {static_cast<uint64_t>(index), static_cast<double>(index), static_cast<double>(index)};
  }
  // To show to a person: the rows of these records, or none at all if the format has no cells.
  virtual std::vector<Cells> ReadCells(std::span<const int64_t> /*indices*/) const { return {}; }

 protected:
  void AddField(RecordField field) { fields_.push_back(std::move(field)); }

 private:
  friend class Reader;  // It gives a plain data set its fields.
  void ReadField(int64_t index, std::optional<RandomStream> random, const RecordField& field,
                 void* place) const;

  std::vector<RecordField> fields_;
  bool plain_ = false;
};

struct ReaderRequest {
  const LayerProto& layer;
  std::filesystem::path path;
  int64_t record_size;  // How many values or ids each record must have.
  bool labelled;        // False for a mean or std file, and in predicting.
  // Finds any further file that the layer's settings name.
  std::function<std::filesystem::path(const std::string&)> resolve;
  bool training = true;      // False in validation and tests.
  bool predicting = false;   // The file is the user's new data.
  int64_t index_limit = 0;   // If above 0, the net reads each value or id as an index below this.
  const Job* job = nullptr;  // For Lionet's own readers.
  bool testing = false;      // True in tests, and not in validation.
};

// What a file tells, so that a job need not: the shape of its records, its classes and its columns.
struct Schema {
  // The `store_conf` of the request's layer. Facts that it has already are the training data's, and
  // stand; inference adds those that it lacks.
  StoreProto& store;
  bool scales_targets = false;  // Whether a loss fits them as numbers, and so wants them scaled.
  std::vector<std::string> notes{};  // For the user: what was left out or filled in.
  // Whether a loss takes the records' values as its targets, so that they cannot be embedded.
  bool values_are_targets = false;
  // Under `hold_out`: which of all the file's records training reads. Statistics come from those.
  std::function<std::vector<bool>(const Dataset&)> trains_on{};
};

// All that the rest of Lionet knows about a format.
struct ReaderTraits {
  // The paths that imply it where a job names no backend. An ending wins over a part of a name, and
  // a folder's own file over "", which stands for any folder.
  std::vector<std::string> endings{};     // In lower case, before any ".gz": ".csv".
  std::vector<std::string> name_parts{};  // In lower case: "ubyte".
  std::optional<std::string> folder_with{};

  // The settings that it takes. A job that gives it the others is refused.
  bool takes_label_path = false;
  bool takes_columns = false;  // `label_column`, `missing` and the other settings of a table.
  // Whether each record is an image file, whose path is what Where gives. It takes `flip`, the
  // crops and masks, and its schema is always inferred.
  bool images = false;
  // Whether it serves a kText, with sequences of ids that it splits by `hold_out` and checks
  // itself.
  bool text = false;
  bool takes_tokenizer = false;

  bool quick = false;           // Whether reading all records at each start costs little.
  bool side_by_side = false;    // Whether several threads may each read a batch at once.
  bool shuffles = false;        // Whether training shuffles it by default, even in SINGA's layers.
  bool byte_pixels = false;     // Whether its values are always pixels from 0 to 255.
  bool any_statistics = false;  // Whether a layer of any backend may have it as a mean or std file.
  // What to tell a user whose net needs labels, and whose data has none.
  std::string label_advice = "Give each record a label.";

  // Schema inference, which ignores `request.record_size`. Without it, a job gives the `shape`.
  std::function<void(const ReaderRequest&, Schema&)> infer{};
  // Writes the settings that follow from the others, whether or not the file is there.
  std::function<void(StoreProto&)> derive_settings{};
  // The names that the file gives to a record's values, or none.
  std::function<std::vector<std::string>(const ReaderRequest&)> value_names{};
  // Whether the file holds small fractions, as images do that are scaled already.
  std::function<bool(const ReaderRequest&)> holds_scaled_pixels{};
};

// A function that opens a data set, and what it states about its format, if anything:
//   const Registration<Reader> kWav({"wav"}, {OpenWav, ReaderTraits{.endings = {".wav"}}});
class Reader {
 public:
  template <std::invocable<const ReaderRequest&> Open>
  // NOLINTNEXTLINE(google-explicit-constructor): a function alone is a reader.
  Reader(Open open, std::optional<ReaderTraits> traits = std::nullopt)
      : open_(std::move(open)), traits_(std::move(traits)) {}

  // Throws an Error, with the file and the line or record, if the data is missing or malformed.
  std::unique_ptr<Dataset> operator()(const ReaderRequest& request) const;

  // A reader that states none is given any settings, unchecked.
  const std::optional<ReaderTraits>& traits() const { return traits_; }

 private:
  friend class Registry<Reader>;

  std::function<std::unique_ptr<Dataset>(const ReaderRequest&)> open_;
  std::optional<ReaderTraits> traits_;
};

// A reader that replaces another, and states no traits, keeps that one's.
template <>
void Registry<Reader>::Add(const std::string& name, Reader entry);

}  // namespace lionet
