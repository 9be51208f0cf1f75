// What each of Caffe's types of layer is in a job. Inputs and losses have files of their own.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/fail.h"
#include "base/text.h"
#include "formats/caffe/phase.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

void ExpectImages(const CaffePhase& phase, bool or_features = false) {
  const int rank = phase.Bottom(0).rank;
  if (rank == 4 || (rank == 2 && or_features)) return;
  throw BadInput("it is imported for blobs of N x C x H x W, and its bottom has {} axes", rank);
}

// An `init`, or "" for the layer's own. Without a filler Caffe starts even weights at 0, from which
// they cannot learn; they get Lionet's default, which is Caffe's "xavier".
std::string Init(const caffe::Filler& filler, std::optional<float> own_constant = std::nullopt) {
  const std::string& type = filler.type();
  const caffe::Filler::Norm norm = filler.variance_norm();
  if (&filler == &caffe::Filler::default_instance()) return "";
  if (type == "constant") {
    return filler.value() == own_constant
               ? ""
               : fmt::format("type: kConstant value: {}", filler.value());
  }
  if (type == "gaussian") {
    return "type: kGaussian " + Unless(0.0F, "mean", filler.mean()) +
           Unless(1.0F, "std", filler.std());
  }
  if (type == "uniform") {
    return fmt::format("type: kUniform low: {} high: {}", filler.min(), filler.max());
  }
  constexpr float kRoot2 = std::numbers::sqrt2_v<float>;
  if (type == "xavier") {
    if (norm == caffe::Filler::FAN_IN) return "type: kUniformSqrtFanIn";
    if (norm == caffe::Filler::AVERAGE) return "type: kXavierUniform";
    return fmt::format("type: kHeUniform fan: FAN_OUT value: {}", 1 / kRoot2);
  }
  if (type != "msra") throw BadInput("Lionet cannot import the filler '{}'", Excerpt(type));
  if (norm == caffe::Filler::AVERAGE) return fmt::format("type: kXavierNormal value: {}", kRoot2);
  return norm == caffe::Filler::FAN_IN ? "type: kHeNormal" : "type: kHeNormal fan: FAN_OUT";
}

template <typename Conf>
void AddWeightAndBias(CaffePhase& phase, LayerProto& layer, const Conf& conf) {
  phase.AddParameter(layer, "weight", phase.conf(), 0, Init(conf.weight_filler()));
  if (conf.bias_term()) {
    phase.AddParameter(layer, "bias", phase.conf(), 1, Init(conf.bias_filler(), 0));
  }
}

// ---- Windows.

// A setting for both axes, from Caffe's list or its fields for the height and the width. `usual` is
// the default of both programs, if they have one.
std::string BothAxes(const char* name, const google::protobuf::RepeatedField<int32_t>& list,
                     bool by_axis, std::array<int, 2> sizes, int absent, std::optional<int> usual) {
  if (list.size() > 2 || (by_axis && !list.empty())) {
    throw BadInput("give its {} once, as one or two numbers, or else by _h and _w", name);
  }
  if (!by_axis) sizes = {absent, absent};
  if (!list.empty()) sizes = {list[0], list[list.size() - 1]};
  if (sizes[0] != sizes[1]) return fmt::format("{0}_y: {1} {0}_x: {2} ", name, sizes[0], sizes[1]);
  return sizes[0] == usual ? "" : fmt::format("{}: {} ", name, sizes[0]);
}

template <typename Conf>
std::string WindowSettings(const Conf& conf, std::optional<int> usual_stride) {
  if (conf.kernel_size().empty() && !conf.has_kernel_h())
    throw BadInput("it needs a `kernel_size`");
  return BothAxes("kernel", conf.kernel_size(), conf.has_kernel_h() || conf.has_kernel_w(),
                  {conf.kernel_h(), conf.kernel_w()}, 0, std::nullopt) +
         BothAxes("stride", conf.stride(), conf.has_stride_h() || conf.has_stride_w(),
                  {conf.stride_h(), conf.stride_w()}, 1, usual_stride) +
         BothAxes("pad", conf.pad(), conf.has_pad_h() || conf.has_pad_w(),
                  {conf.pad_h(), conf.pad_w()}, 0, 0);
}

void Convolution(CaffePhase& phase) {
  const caffe::Convolution& conf = phase.conf().convolution_param();
  ExpectImages(phase);
  Expect("axis", phase.Axis(conf.axis()), 1);
  const int dilation = conf.dilation().empty() ? 1 : conf.dilation(0);
  if (std::ranges::count(conf.dilation(), dilation) != conf.dilation_size()) {
    throw BadInput("Lionet imports only one `dilation` for both axes");
  }
  const std::string settings = fmt::format("num_filters: {} ", conf.num_output()) +
                               WindowSettings(conf, 1) + Unless(1, "groups", conf.group()) +
                               Unless(1, "dilation", dilation) +
                               Unless(true, "bias_term", conf.bias_term());
  const std::string type = phase.conf().type() == "Deconvolution" ? "type: kTransposedConvolution"
                                                                  : "type: kConvolution";
  AddWeightAndBias(phase, phase.Emit(type + Block("convolution_conf", settings)), conf);
}

void Pooling(CaffePhase& phase) {
  const caffe::Pooling& conf = phase.conf().pooling_param();
  ExpectImages(phase);
  const bool rounds_up = conf.ceil_mode() && conf.round_mode() == caffe::Pooling::CEIL;
  const std::string settings = conf.global_pooling() ? "global: true"
                                                     : WindowSettings(conf, std::nullopt) +
                                                           Unless(false, "round_up", rounds_up);
  phase.Emit((conf.pool() == caffe::Pooling::MAX ? "type: kMaxPool" : "type: kAvgPool") +
             Block("pooling_conf", settings));
}

void Lrn(CaffePhase& phase) {
  const caffe::Lrn& conf = phase.conf().lrn_param();
  ExpectImages(phase);
  const std::string settings = fmt::format("local_size: {} alpha: {} beta: {} ", conf.local_size(),
                                           conf.alpha(), conf.beta());
  // Within a channel, Caffe ignores `k`.
  phase.Emit(conf.norm_region() == caffe::Lrn::WITHIN_CHANNEL
                 ? "type: kWithinChannelLRN" + Block("lrn_conf", settings)
                 : "type: kLRN" + Block("lrn_conf", settings + Unless(1.0F, "knorm", conf.k())));
}

// ---- Norms.

void AddScaleAndShift(CaffePhase& phase, LayerProto& layer, const caffe::Layer& scale) {
  const caffe::Scale& conf = scale.scale_param();
  Expect("axis", phase.Axis(conf.axis()), 1);
  Expect("num_axes", conf.num_axes(), 1);
  phase.AddParameter(layer, "weight", scale, 0, Init(conf.filler(), 1));
  conf.bias_term() ? phase.AddParameter(layer, "bias", scale, 1, Init(conf.bias_filler(), 0))
                   : phase.AddFixedParameter(layer, "bias", scale, 0);
}

void BatchNorm(CaffePhase& phase) {
  const caffe::BatchNorm& conf = phase.conf().batch_norm_param();
  ExpectImages(phase, true);
  if (phase.is_test() && conf.has_use_global_stats() && !conf.use_global_stats()) {
    phase.Note(
        "Outside training, a batch norm uses its running averages, even with "
        "`use_global_stats: false`");
  }
  // A frozen layer would freeze the Scale too, which Caffe goes on training. A test does as
  // training has done, so that it finds the same parameters.
  if (!phase.is_test() && conf.use_global_stats()) phase.frozen_norms().insert(phase.conf().name());
  const bool frozen = phase.frozen_norms().contains(phase.conf().name());
  const caffe::Layer* scale = frozen ? nullptr : phase.ScaleAfter();
  const std::string settings =
      fmt::format("momentum: {:.4g} ", 1 - conf.moving_average_fraction()) +
      Unless(1e-5F, "epsilon", conf.eps());
  LayerProto& layer = phase.Emit("type: kBatchNorm " + Unless(false, "frozen", frozen) +
                                 Block("bm_conf", settings));
  phase.AddStatistic(layer, "running_mean", 0);
  phase.AddStatistic(layer, "running_var", 1);
  if (scale != nullptr) {
    AddScaleAndShift(phase, layer, *scale);
    phase.Absorb();
  } else {
    phase.AddFixedParameter(layer, "weight", phase.conf(), 1);
    phase.AddFixedParameter(layer, "bias", phase.conf(), 0);
  }
}

void Scale(CaffePhase& phase) {
  const caffe::Layer& conf = phase.conf();
  if (conf.bottom_size() < 2) {
    ExpectImages(phase, true);
    AddScaleAndShift(phase, phase.Emit("type: kScale"), conf);
    return;
  }
  Expect("axis", phase.Axis(conf.scale_param().axis()), 0);
  if (conf.scale_param().bias_term())
    throw BadInput("with two bottoms, it is imported without bias");
  phase.Emit("type: kEltwise eltwise_conf { operation: PROD }", 2);
}

// ---- The rest.

void InnerProduct(CaffePhase& phase) {
  const caffe::InnerProduct& conf = phase.conf().inner_product_param();
  Expect("axis", phase.Axis(conf.axis()), 1);
  const std::string settings = fmt::format("num_output: {} ", conf.num_output()) +
                               Unless(true, "bias_term", conf.bias_term()) +
                               Unless(false, "transpose", conf.transpose());
  AddWeightAndBias(
      phase, phase.Emit("type: kInnerProduct" + Block("innerproduct_conf", settings), 1, 2), conf);
}

void Relu(CaffePhase& phase) {
  const float slope = phase.conf().relu_param().negative_slope();
  phase.Emit("type: kReLU" + Block("relu_conf", Unless(0.0F, "negative_slope", slope)));
}

void Dropout(CaffePhase& phase) {
  phase.Emit(fmt::format("type: kDropout dropout_conf {{ dropout_ratio: {} }}",
                         phase.conf().dropout_param().dropout_ratio()));
}

void Concat(CaffePhase& phase) {
  const caffe::Concat& conf = phase.conf().concat_param();
  phase.Emit(fmt::format("type: kConcate concate_conf {{ concate_dim: {} }}",
                         phase.Axis(conf.has_concat_dim() ? conf.concat_dim() : conf.axis())),
             0);
}

void Eltwise(CaffePhase& phase) {
  const caffe::Eltwise& conf = phase.conf().eltwise_param();
  const bool sums = conf.operation() == caffe::Eltwise::SUM;
  std::string settings =
      sums ? "" : "operation: " + caffe::Eltwise::Operation_Name(conf.operation());
  // Caffe's maximum ignores them.
  for (const float factor : conf.coeff()) settings += sums ? fmt::format(" coeff: {}", factor) : "";
  phase.Emit((sums ? "type: kAdd" : "type: kEltwise") + Block("eltwise_conf", settings), 0);
}

void Flatten(CaffePhase& phase) {
  const caffe::Flatten& conf = phase.conf().flatten_param();
  Expect("axis", phase.Axis(conf.axis()), 1);
  Expect("end_axis", phase.Axis(conf.end_axis()) - phase.Bottom(0).rank, -1);
  phase.Emit(kFlattenSettings, 1, 2);
}

void Reshape(CaffePhase& phase) {
  const auto& sizes = phase.conf().reshape_param().shape().dim();
  if (sizes.size() < 2 || sizes[0] != 0 || std::ranges::count(sizes, 0) > 1) {
    throw BadInput("it is imported with a first `dim: 0`, for the batch, and then sizes or -1");
  }
  phase.Emit(
      "type: kReshape" + Block("reshape_conf", ShapeSettings({sizes.begin() + 1, sizes.end()})), 1,
      sizes.size());
}

void Softmax(CaffePhase& phase) {
  const int axis = phase.Axis(phase.conf().softmax_param().axis());
  const bool flat = phase.Bottom(0).rank == 2 && axis == 1;
  phase.Emit("type: kSoftmax" + Block("softmax_conf", flat ? "" : fmt::format("axis: {}", axis)));
}

// Each top is a run of the bottom's entries along the axis.
void Slice(CaffePhase& phase) {
  const caffe::Slice& conf = phase.conf().slice_param();
  const int parts = phase.conf().top_size();
  const std::string source = phase.Values(0);
  const Shape sample = phase.SampleShape(0);
  const int rank = static_cast<int>(sample.size()) + 1;
  int axis = conf.has_slice_dim() ? conf.slice_dim() : conf.axis();
  if (axis < 0) axis += rank;
  if (axis < 1 || axis >= rank) {
    throw BadInput("it is imported along the axes 1 to {} of a sample, and not along {}", rank - 1,
                   axis);
  }
  const int64_t size = sample[axis - 1];
  std::vector<int64_t> ends(conf.slice_point().begin(), conf.slice_point().end());
  if (ends.empty() && parts > 0 && size % parts == 0) {
    for (int i = 1; i < parts; ++i) ends.push_back(i * size / parts);
  }
  ends.push_back(size);
  if (std::ssize(ends) != parts || ends[0] < 1 ||
      std::ranges::adjacent_find(ends, std::greater_equal()) != ends.end()) {
    throw BadInput(
        "it cannot cut {} entries into {}: give one `slice_point` fewer than tops, rising and "
        "within the axis",
        size, Counted(parts, "top"));
  }
  for (int i = 0; i < parts; ++i) {
    LayerProto& part =
        phase.Add(phase.conf().name() + "/" + phase.conf().top(i), "type: kGather", {source});
    GatherProto& gather = *part.mutable_gather_conf();
    if (axis != 1) gather.set_axis(axis);
    for (int64_t index = i == 0 ? 0 : ends[i - 1]; index < ends[i]; ++index)
      gather.add_index(index);
    phase.Write(i, {part.name(), rank});
  }
}

// Any number of a job's layers can read one.
void Split(CaffePhase& phase) {
  const CaffeBlob blob = phase.Bottom(0);
  for (int i = 0; i < phase.conf().top_size(); ++i) phase.Write(i, blob);
}

}  // namespace

const std::map<std::string, CaffeRule>& CaffeRules() {
  static const std::map<std::string, CaffeRule> kRules = {
      {"Accuracy", ImportAccuracy},
      {"BatchNorm", BatchNorm},
      {"Concat", Concat},
      {"Convolution", Convolution},
      {"Data", ImportData},
      {"Deconvolution", Convolution},
      {"DepthwiseConvolution", Convolution},
      {"Dropout", Dropout},
      {"Eltwise", Eltwise},
      {"EuclideanLoss", ImportEuclideanLoss},
      {"Flatten", Flatten},
      {"HDF5Data", ImportData},
      {"ImageData", ImportData},
      {"InnerProduct", InnerProduct},
      {"Input", ImportInput},
      {"LRN", Lrn},
      {"Pooling", Pooling},
      {"ReLU", Relu},
      {"Reshape", Reshape},
      {"Scale", Scale},
      {"Sigmoid", [](CaffePhase& phase) { phase.Emit("type: kSigmoid"); }},
      {"SigmoidCrossEntropyLoss", ImportSigmoidLoss},
      {"Silence", [](CaffePhase& /*phase*/) {}},
      {"Slice", Slice},
      {"Softmax", Softmax},
      {"SoftmaxWithLoss", ImportSoftmaxLoss},
      {"Split", Split},
      {"TanH", [](CaffePhase& phase) { phase.Emit("type: kTanh"); }},
  };
  return kRules;
}

}  // namespace lionet
