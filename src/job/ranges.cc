#include "job/ranges.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"

namespace lionet {
namespace {

using google::protobuf::FieldDescriptor;
using ProtoMessage = google::protobuf::Message;

struct Range {
  const char* words;
  bool (*holds)(double);
};

constexpr Range kFinite = {"a finite number", [](double x) { return std::isfinite(x); }};
constexpr Range kBound = {"a number", [](double x) { return !std::isnan(x); }};
constexpr Range kFromZero = {"at least 0", [](double x) { return x >= 0; }};
constexpr Range kFromOne = {"at least 1", [](double x) { return x >= 1; }};
constexpr Range kAboveZero = {"above 0", [](double x) { return x > 0; }};
constexpr Range kNotZero = {"other than 0", [](double x) { return x != 0; }};
constexpr Range kFraction = {"from 0 to 1", [](double x) { return x >= 0 && x <= 1; }};
constexpr Range kShare = {"above 0 and at most 1", [](double x) { return x > 0 && x <= 1; }};
constexpr Range kBelowOne = {"at least 0 and below 1", [](double x) { return x >= 0 && x < 1; }};
constexpr Range kTimeSteps = {"from 1 to the limit of 65536",
                              [](double x) { return x >= 1 && x <= kMaxTimeSteps; }};
static_assert(kMaxTimeSteps == 65536);
constexpr Range kSpatialAxes = {"1, 2 or 3", [](double x) { return x >= 1 && x <= 3; }};
constexpr Range kSizeOrRest = {"at least 1, or -1", [](double x) { return x >= 1 || x == -1; }};
constexpr Range kGibbsSteps = {"from 0 to 1000", [](double x) { return x >= 0 && x <= 1000; }};
constexpr Range kIterations = {"from 1 to 99", [](double x) { return x >= 1 && x <= 99; }};
constexpr Range kDegrees = {"from 0 to 180", [](double x) { return x >= 0 && x <= 180; }};
constexpr Range kUpToHalf = {"from 0 to 0.5", [](double x) { return x >= 0 && x <= 0.5; }};
constexpr Range kOdd = {"odd and at least 1", [](double x) { return std::fmod(x, 2) == 1; }};
constexpr Range kPartition = {"0 (by batch) or 1 (by feature)",
                              [](double x) { return x == 0 || x == 1; }};

std::map<const FieldDescriptor*, Range> MakeRanges() {
  std::map<const FieldDescriptor*, Range> ranges;
  const auto add = [&](const std::string& type, const Range& range, const std::string& fields) {
    const auto* message =
        JobProto::descriptor()->file()->pool()->FindMessageTypeByName("lionet." + type + "Proto");
    CHECK(message != nullptr) << type;
    std::istringstream names(fields);
    for (std::string name; names >> name;) {
      const FieldDescriptor* field = message->FindFieldByName(name);
      CHECK(field != nullptr) << type << "." << name;
      ranges.emplace(field, range);
    }
  };
  add("Job", kFromZero,
      "train_steps step gpu disp_freq disp_after test_freq test_steps test_after");
  add("Job", kFromZero, "validate_freq validate_steps validate_after");
  add("Job", kFromZero, "checkpoint_freq checkpoint_after checkpoint_seconds");
  add("Job", kAboveZero, "train_epochs test_epochs validate_epochs checkpoint_epochs");
  add("Job", kFromOne, "timed_checkpoints micro_batch");
  add("EarlyStopping", kFromOne, "patience");
  add("EarlyStopping", kFromZero, "min_delta");
  add("CD", kGibbsSteps, "cd_k");
  add("Cluster", kFromOne, "nworker_groups nserver_groups nworkers_per_group nservers_per_group");
  add("Cluster", kFromOne, "sync_freq batch_shards");
  add("Cluster", kFromZero, "max_staleness");
  add("Recovery", kFromZero, "max_restarts");
  add("Recovery", kAboveZero, "forget_seconds freeze_seconds wait_seconds");
  add("LocalSgd", kFromOne, "steps");
  add("LocalSgd", kAboveZero, "outer_rate");
  add("LocalSgd", kBelowOne, "outer_momentum");
  add("Net", kPartition, "partition_dim");
  add("Net", kTimeSteps, "unroll_len");

  add("Updater", kFraction, "momentum");
  add("Updater", kFromZero, "weight_decay delta");
  add("Updater", kBound, "clip_low clip_high");
  add("Updater", kAboveZero, "clip_norm");
  add("Updater", kShare, "layer_decay");
  add("Muon", kIterations, "ns_steps");
  add("Muon", kFromZero, "adamw_lr_scale");
  add("MovingAverage", kBelowOne, "decay");
  add("RMSProp", kFraction, "rho");
  add("AdaDelta", kFraction, "rho");
  add("Adam", kFraction, "beta1 beta2");
  add("AdamMax", kFraction, "beta1 beta2");
  add("LRGen", kFromZero, "base_lr warmup_steps warmup_epochs");
  add("Cosine", kFromZero, "final_lr");
  add("Cosine", kFromOne, "change_freq");
  add("FixedStep", kFromZero, "step step_lr");
  add("Step", kFromZero, "gamma");
  add("Step", kFromOne, "change_freq");
  add("Linear", kFromZero, "final_lr");
  add("Linear", kFromOne, "change_freq");
  add("Linear", kAboveZero, "power");
  add("Exponential", kFromOne, "change_freq");
  add("Inverse", kFromZero, "gamma");
  add("InverseT", kAboveZero, "final_lr");

  add("Layer", kPartition, "partition_dim");
  add("Layer", kTimeSteps, "unroll_len");
  add("Layer", kFromZero, "shift");
  add("Param", kFromZero, "lr_scale wd_scale");
  add("ParamGen", kFromZero, "std");

  add("Store", kFromOne, "batchsize shape resize decode_threads");
  add("Store", kBelowOne, "hold_out test_hold_out");
  add("Store", kFromOne, "window horizon window_stride embedding_dim");
  add("Store", kFromZero, "target_size max_one_hot mask_value");
  add("Store", kShare, "min_crop_area");
  add("Store", kFromZero, "random_skip padding_index");
  add("Store", kNotZero, "std_value channel_std");
  add("RGBImage", kNotZero, "scale");
  add("RGBImage", kFromZero, "cropsize pad");
  add("RGBImage", kFraction, "erase_ratio");
  add("RGBImage", kShare, "erase_area");
  add("Augment", kFromZero, "shift cutout test_shift brightness contrast saturation mixup cutmix");
  add("Augment", kDegrees, "rotate");
  add("Augment", kUpToHalf, "hue");
  add("Augment", kFraction, "mix_ratio");
  add("Augment", kAboveZero, "white");
  add("CharRNN", kTimeSteps, "unroll_len");
  add("CharRNN", kFromOne, "batchsize");
  add("CharRNN", kBelowOne, "hold_out");
  add("Onehot", kFromOne, "vocab_size");
  add("Convolution", kFromOne, "num_filters groups dilation");
  for (const char* window : {"Convolution", "Pooling"}) {
    add(window, kFromOne, "kernel kernel_x kernel_y kernel_z stride stride_x stride_y stride_z");
    add(window, kFromZero, "pad pad_x pad_y pad_z");
    add(window, kSpatialAxes, "dimensions");
  }
  add("Convolution", kFromZero, "output_pad");
  add("LayerNorm", kAboveZero, "epsilon");
  add("Attention", kFromOne, "num_heads num_kv_heads");
  add("Attention", kFromZero, "padding_index window");
  add("Attention", kBelowOne, "dropout_ratio");
  add("Attention", kAboveZero, "scale");
  add("RMSNorm", kAboveZero, "epsilon");
  add("RMSNorm", kFromOne, "head_size");
  add("Rotary", kFromOne, "head_size original_length");
  add("Rotary", kAboveZero, "theta factor low_turns high_turns");
  add("Lora", kFromOne, "rank");
  add("Lora", kAboveZero, "alpha");
  add("Lora", kBelowOne, "dropout_ratio");
  add("Position", kFromOne, "max_length grid_height grid_width");
  add("Position", kFromZero, "padding_index");
  add("Segment", kFromOne, "num_segments");
  add("Segment", kFromZero, "separator_index");
  add("SequencePool", kFromZero, "padding_index skip");
  add("GroupNorm", kFromOne, "num_groups");
  add("GroupNorm", kAboveZero, "epsilon");
  add("Resize", kFromOne, "height width");
  add("Resize", kAboveZero, "scale");
  add("Reshape", kSizeOrRest, "shape");
  add("Gather", kFromZero, "index");
  add("SoftmaxLoss", kFraction, "label_smoothing");
  add("SoftmaxLoss", kFromZero, "class_weight focal_gamma");
  add("SigmoidLoss", kFraction, "label_smoothing focal_alpha");
  add("SigmoidLoss", kFromZero, "class_weight positive_weight focal_gamma");
  add("RegressionLoss", kAboveZero, "delta");
  add("DiceLoss", kAboveZero, "smooth");
  add("DiceLoss", kFromZero, "class_weight");
  add("Dropout", kBelowOne, "dropout_ratio");
  add("Dummy", kFromOne, "shape");
  add("InnerProduct", kFromOne, "num_output");
  add("LRN", kOdd, "local_size");
  add("LRN", kFromZero, "alpha");
  add("LRN", kAboveZero, "knorm");
  add("RBM", kFromOne, "hdim");
  add("Softmax", kFromOne, "num_softmax_per_instance");
  add("GRU", kFromOne, "dim_hidden");
  add("LSTM", kFromOne, "dim_hidden");
  add("Embedding", kFromOne, "vocab_size feature_dim");
  add("BM", kFraction, "momentum");
  add("BM", kAboveZero, "epsilon");
  add("BM", kSpatialAxes, "dimensions");
  add("SoftmaxLoss", kFromOne, "topk");
  add("ArgSort", kFromOne, "topk");
  add("Concate", kFromZero, "concate_dim");
  add("Concate", kFromOne, "num_concates");
  add("Slice", kFromZero, "slice_dim");
  add("Slice", kFromOne, "num_slices");
  return ranges;
}

// One value of a field, repeated or not.
struct FieldValue {
  const ProtoMessage& message;
  const FieldDescriptor& field;
  int index;

  double Number() const {
    const auto& reflection = *message.GetReflection();
    const bool list = field.is_repeated();
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT) {
      return list ? reflection.GetRepeatedFloat(message, &field, index)
                  : reflection.GetFloat(message, &field);
    }
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
      return list ? reflection.GetRepeatedDouble(message, &field, index)
                  : reflection.GetDouble(message, &field);
    }
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_UINT32) {
      return list ? reflection.GetRepeatedUInt32(message, &field, index)
                  : reflection.GetUInt32(message, &field);
    }
    return list ? reflection.GetRepeatedInt32(message, &field, index)
                : reflection.GetInt32(message, &field);
  }

  std::string Text() const {
    return field.is_repeated() ? message.GetReflection()->GetRepeatedString(message, &field, index)
                               : message.GetReflection()->GetString(message, &field);
  }

  const ProtoMessage& Block() const {
    return field.is_repeated() ? message.GetReflection()->GetRepeatedMessage(message, &field, index)
                               : message.GetReflection()->GetMessage(message, &field);
  }
};

// Each Fault function returns what is wrong with the value, or "".
std::string NumberFault(const FieldValue& value) {
  static const std::map<const FieldDescriptor*, Range> kRanges = MakeRanges();
  const double number = value.Number();
  const auto found = kRanges.find(&value.field);
  Range range = found == kRanges.end() ? kFinite : found->second;
  if (!std::isfinite(number) && range.holds != kBound.holds) range = kFinite;
  if (range.holds(number)) return "";
  return value.field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT ||
                 value.field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE
             ? fmt::format("must be {}, not {}", range.words, static_cast<float>(number))
             : fmt::format("must be {}, not {}", range.words, static_cast<int64_t>(number));
}

std::string TextFault(const FieldValue& value) {
  const std::string name(value.field.name());
  const std::string text = value.Text();
  if (name == "separator") {
    const bool unusable = text.empty() || text.find_first_of("\"\r\n") != std::string::npos;
    return unusable ? "must be one or more characters, other than quotes and line ends" : "";
  }
  const bool is_path = name.ends_with("path") || name.ends_with("_file") || name == "workspace";
  if ((is_path && text.starts_with("hdfs://")) || (name == "backend" && text == "hdfsfile")) {
    return "names HDFS, which Lionet does not support. Copy the files to a local or mounted "
           "folder; the backend for records there is \"kvfile\".";
  }
  if (std::ranges::any_of(text, [](unsigned char letter) { return letter < ' '; })) {
    return fmt::format(
        "\"{}\" holds a control character. In a string, a backslash starts an "
        "escape such as \\t: write / or \\\\ instead.",
        Excerpt(text));
  }
  return "";
}

}  // namespace

void CheckRanges(const Job& job, const ProtoMessage& message, const std::string& subject) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_extension() || field->message_type() == LayerProto::descriptor() ||
        field->name() == "facts") {
      continue;
    }
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    for (int index = 0; index < count; ++index) {
      const FieldValue value = {message, *field, index};
      std::string fault;
      switch (field->cpp_type()) {
        case FieldDescriptor::CPPTYPE_MESSAGE:
          CheckRanges(job, value.Block(), subject);
          break;
        case FieldDescriptor::CPPTYPE_STRING:
          fault = TextFault(value);
          break;
        case FieldDescriptor::CPPTYPE_INT32:
        case FieldDescriptor::CPPTYPE_UINT32:
        case FieldDescriptor::CPPTYPE_FLOAT:
        case FieldDescriptor::CPPTYPE_DOUBLE:
          fault = NumberFault(value);
          break;
        default:
          break;
      }
      if (fault.empty()) continue;
      const std::string name(field->name());
      throw BadInput("{}: {}{} {}", job.Where(message, name, index), subject, name, fault);
    }
  }
}

}  // namespace lionet
