// The job of a model of images or an encoder of text: with its published head or, for --data, with
// a classifier for the data's classes.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "data/class_names.h"
#include "data/readers.h"
#include "formats/huggingface/job_parts.h"
#include "formats/huggingface/settings.h"
#include "formats/huggingface/text_settings.h"
#include "launch/console.h"
#include "store/file.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPredictingBatch = 8;
constexpr double kAdapterRate = 5e-4;
// Training cuts from at least this share of an image. It does not mirror, as that may change the
// class.
constexpr float kLeastCropArea = 0.7F;

// Enough tokens for 99 texts in 100.
int64_t UsualLength(std::vector<int32_t> lengths) {
  const auto usual = lengths.begin() + std::ssize(lengths) * 99 / 100;
  std::ranges::nth_element(lengths, usual);
  return std::max<int64_t>(RoundUp(int64_t{*usual}, 32), 64);
}

class EncoderJob {
 public:
  EncoderJob(const fs::path& folder, const ImportOptions& options, ModelConfig& model)
      : folder_(folder), options_(options), model_(model), encoder_(*model.encoder) {
    data_.train = encoder_.input;
  }

  JobParts Parts(const FileTensors& tensors) {
    encoder_.reads_text ? PrepareText() : PrepareImages();
    options_.data.empty() ? KeepHead() : ChooseClassifier();
    if (encoder_.head == "bert_classifier") {
      const bool has_pooler =
          tensors.contains("pooler.dense.weight") || tensors.contains("bert.pooler.dense.weight");
      model_.Let("new_pooler", !has_pooler && !options_.data.empty());
    }
    parts_.layers = InputsText() + resizing_ +
                    fmt::format("  use {} {{}}\n  use {} {{}}\n", model_.family, encoder_.head);
    if (!encoder_.loss.empty()) {
      parts_.layers += fmt::format("  layer {{ name: \"loss\" type: {} }}\n", encoder_.loss);
    }
    return parts_;
  }

 private:
  void PrepareImages() {
    if (ReadsTable() || options_.label_column || !options_.text_columns.empty()) {
      throw BadInput(
          "{} reads images, and no table; give --data a folder that has a folder for each class, "
          "or an array with --labels",
          folder_.string());
    }
    if (!encoder_.classifier.empty() && !IsThere(folder_ / "preprocessor_config.json")) {
      PrintLine(folder_.string() +
                " has no preprocessor_config.json, so check the job's input: it "
                "scales images as such models usually do");
    }
    parts_.tokens = model_.max_length > 0 ? model_.max_length : 64;
    if (options_.data.empty()) return;
    StoreProto reading = encoder_.input;
    reading.set_min_crop_area(kLeastCropArea);
    data_ = ReadLabelledData(options_, reading);
    FitArrays();
  }

  // A folder's images are read in the model's shape. Those of an array have their own.
  void FitArrays() {
    Shape shape = data_.shape;
    if (shape.size() == 2) shape.insert(shape.begin(), 1);
    const StoreProto& own = encoder_.input;
    if (shape.size() != 3 || (shape[0] != own.shape(0) && (shape[0] != 1 || own.shape(0) != 3))) {
      throw BadInput("{}: its records of {} are no images of the model's {} channels",
                     options_.data[0], ToString(data_.shape), own.shape(0));
    }
    ForEachStore([&](StoreProto& store) {
      if (shape[0] != own.shape(0)) store.set_grey_as_rgb(true);
      store.mutable_shape()->Assign(shape.begin(), shape.end());
    });
    if (shape[1] == own.shape(1) && shape[2] == own.shape(2)) return;
    resizing_ = fmt::format(
        "  layer {{ name: \"resize\" type: kResize resize_conf {{ height: {} width: {} }} }}\n",
        own.shape(1), own.shape(2));
  }

  void PrepareText() {
    if (options_.text_columns.size() > 2) throw BadInput("--text-column names one text, or two");
    const TokenizerSettings tokenizer = ReadTokenizerSettings(folder_);
    StoreProto& store = data_.train;
    if (tokenizer.padding) store.set_padding_index(*tokenizer.padding);
    model_.Let("padding_id", store.padding_index());
    // Only BERT tells the two texts of a pair apart.
    const bool has_segments = options_.text_columns.size() > 1 && model_.family == "bert";
    model_.Let("separator_id", has_segments ? tokenizer.separator.value_or(-1) : -1);
    if (tokenizer.is_there) {
      store.set_tokenizer_path(folder_);
      for (const std::string& name : options_.text_columns) store.add_text_column(name);
      if (options_.text_columns.empty()) store.add_text_column("text");
    } else {
      PrintLine(folder_.string() + " has no tokenizer.json, so the job takes token ids, not text");
    }
    int64_t length = std::min(model_.max_length, tokenizer.max_length.value_or(model_.max_length));
    if (!options_.data.empty()) {
      length = ReadTexts(length);
    } else if (tokenizer.is_there) {
      // For the tables that `predict` and `test` will be given.
      if (options_.label_column) store.set_label_column(*options_.label_column);
      if (options_.encoding) store.set_encoding(*options_.encoding);
    }
    model_.Let("context", parts_.tokens = length);
  }

  // Returns the length of the job's sequences, which for a table is at most `longest`.
  int64_t ReadTexts(int64_t longest) {
    StoreProto reading = data_.train;
    reading.add_shape(static_cast<int32_t>(longest));
    DataOptions columns = options_;
    const bool is_table = ReadsTable() || options_.label_column;
    if (is_table && !reading.has_tokenizer_path()) {
      throw BadInput("{} has no tokenizer.json to read {} with; give token ids, as a .npy",
                     folder_.string(), options_.data[0]);
    }
    if (is_table) {
      columns.label_column = options_.label_column.value_or("label");
    } else if (!options_.labels) {
      throw BadInput(
          "{} reads texts; give --data a .csv, .tsv or .jsonl, or token ids with --labels",
          folder_.string());
    }
    data_ = ReadLabelledData(columns, reading);
    ForEachStore([](StoreProto& store) { store.clear_shape(); });
    return is_table ? std::min(longest, UsualLength(data_.lengths)) : ElementCount(data_.shape);
  }

  bool ReadsTable() const {
    return !options_.data.empty() && TraitsOf(ImpliedBackend(options_.data[0])).takes_columns;
  }

  void KeepHead() {
    if (encoder_.reads_text) parts_.more_weights = AddSentenceModules(folder_, model_);
    if (encoder_.head.empty()) {
      Settings(folder_ / "config.json")
          .Refuse("architectures",
                  "and Lionet has no such head, or none with `tie_word_embeddings` false. With "
                  "--data, the model gets a new one");
    }
    recipe_.batch = kPredictingBatch;
    if (encoder_.labels == 0) return;
    model_.Let("num_labels", encoder_.labels);
    model_.Let("new_head", false);
    if (!encoder_.loss.empty() && !PublishedClasses().empty()) NameClassesAsPublished();
  }

  // A classifier that has the data's very classes already trains on.
  void ChooseClassifier() {
    std::vector<std::string> published;
    if (encoder_.loss == "kSoftmaxLoss") published = PublishedClasses();
    std::ranges::sort(published);
    std::ranges::sort(data_.class_names);
    const bool keeps = !published.empty() && published == data_.class_names;
    if (keeps) NameClassesAsPublished();
    model_.Let("num_labels", data_.classes);
    model_.Let("new_head", !keeps);
    encoder_.head = model_.family + "_classifier";
    encoder_.loss = "kSoftmaxLoss";
    recipe_ = ClassifierRecipe(data_, options_.lora ? kAdapterRate : encoder_.rate);
    parts_.recipe = recipe_.settings;
  }

  std::vector<std::string> PublishedClasses() const {
    std::vector<std::string> names = ReadClassNames(folder_ / "config.json");
    if (std::ssize(names) != encoder_.labels) names.clear();
    return names;
  }

  void NameClassesAsPublished() {
    ForEachStore([&](StoreProto& store) { store.set_class_file(folder_ / "config.json"); });
  }

  void ForEachStore(const std::function<void(StoreProto&)>& change) {
    change(data_.train);
    if (data_.test) change(*data_.test);
  }

  std::string InputsText() const {
    return InputLayersText(encoder_.reads_text ? "text" : "image", "kInput", data_.train,
                           data_.test, recipe_, encoder_.reads_text ? "shape: $context" : "");
  }

  const fs::path& folder_;
  const ImportOptions& options_;
  ModelConfig& model_;
  Encoder& encoder_;
  LabelledData data_;  // Without --data, only the settings of its input.
  Recipe recipe_;
  std::string resizing_;  // A layer after the input, if any.
  JobParts parts_;
};

}  // namespace

JobParts EncoderParts(const fs::path& folder, const ImportOptions& options,
                      const FileTensors& tensors, ModelConfig& model) {
  return EncoderJob(folder, options, model).Parts(tensors);
}

}  // namespace lionet::huggingface
