#include "formats/caffe/phase.h"

#include <algorithm>
#include <memory>

#include "base/fail.h"
#include "base/text.h"
#include "data/schema_inference.h"
#include "formats/job_text.h"
#include "job/excerpt.h"
#include "job/parse/text_format.h"
#include "predict/question.h"

namespace lionet {
namespace {

bool InPhase(const caffe::Layer& layer, caffe::Phase phase) {
  const auto meets = [&](const caffe::Rule& rule) {
    return !rule.has_phase() || rule.phase() == phase;
  };
  return layer.include().empty() ? std::ranges::none_of(layer.exclude(), meets)
                                 : std::ranges::any_of(layer.include(), meets);
}

bool IsLoss(const caffe::Layer& layer) { return layer.type().ends_with("Loss"); }

bool Reshapes(const caffe::Layer& layer) {
  return layer.type() == "Flatten" || layer.type() == "Reshape";
}

}  // namespace

bool HasLoss(const CaffeNet& net) {
  return std::ranges::any_of(net.layers, IsLoss, &CaffeLayer::conf);
}

void Expect(const char* field, int value, int wanted) {
  if (value == wanted) return;
  throw BadInput("Lionet imports only `{0}: {1}`, and not `{0}: {2}`", field, wanted, value);
}

std::string Block(const char* name, const std::string& settings) {
  return settings.empty() ? "" : fmt::format(" {} {{ {} }}", name, settings);
}

std::string ShapeSettings(const Shape& shape) {
  std::string settings;
  for (const int64_t size : shape) settings += fmt::format("shape: {} ", size);
  return settings;
}

void MergeSettings(const std::string& text, google::protobuf::Message& message) {
  const std::unique_ptr<google::protobuf::Message> added(message.New());
  google::protobuf::TextFormat::ParseInfoTree lines;
  ParseText([](int /*line*/) { return "a number is out of range"; }, text, *added, lines);
  message.MergeFrom(*added);
}

CaffePhase::CaffePhase(const CaffeNet& net, caffe::Phase phase, const CaffeData& data,
                       ImportedNet& imported)
    : phase_(phase), data_(data), imported_(imported), has_loss_(HasLoss(net)) {
  for (const CaffeLayer& layer : net.layers) {
    if (InPhase(layer.conf, phase)) layers_.push_back(&layer);
  }
}

std::vector<LayerProto> CaffePhase::Run() {
  for (position_ = 0; position_ < layers_.size(); ++position_) {
    const CaffeLayer& layer = *layers_[position_];
    try {
      if (!IsLoss(conf()) &&
          std::ranges::count(conf().loss_weight(), 0.0F) < conf().loss_weight_size()) {
        throw BadInput("only a loss can have a `loss_weight`");
      }
      if (Reshapes(conf()) && Bottom(0).layer.empty()) {
        Write(0, Bottom(0));  // Labels have no shape.
      } else {
        CaffeRules().at(conf().type())(*this);
      }
    } catch (const Error& error) {
      throw BadInput("{}: {}", layer.place, error.what());
    }
  }
  return made_;
}

const CaffeBlob& CaffePhase::Bottom(int index) const {
  if (index >= conf().bottom_size()) throw BadInput("it needs {}", Counted(index + 1, "bottom"));
  const auto found = blobs_.find(conf().bottom(index));
  if (found == blobs_.end()) {
    throw BadInput("no earlier layer of phase {} has the top '{}'", caffe::Phase_Name(phase_),
                   Excerpt(conf().bottom(index)));
  }
  return found->second;
}

std::string CaffePhase::Values(int index) const {
  if (!Bottom(index).layer.empty()) return Bottom(index).layer;
  throw BadInput(
      "its bottom '{}' holds labels, which are imported one a sample, for a loss or an Accuracy",
      Excerpt(conf().bottom(index)));
}

std::string CaffePhase::Labels(int index) {
  const CaffeBlob& blob = Bottom(index);
  if (blob.labels.empty()) {
    throw BadInput(
        "its bottom '{}' must be labels: a top of an input, from which no layer computes",
        Excerpt(conf().bottom(index)));
  }
  if (blob.records.empty() && records_.size() != 1) {
    throw BadInput(
        "the labels '{}' belong to none of the net's {}; make them the second top of one",
        Excerpt(blob.labels), Counted(std::ssize(records_), "input"));
  }
  std::string input = blob.records.empty() ? records_.front() : blob.records;
  if (const std::string& own = labelled_.emplace(input, blob.labels).first->second;
      own != blob.labels) {
    throw BadInput("an input has one label a sample, and '{}' would have both '{}' and '{}'",
                   Excerpt(input), Excerpt(own), Excerpt(blob.labels));
  }
  if (files().labels) {
    std::ranges::find(made_, input, &LayerProto::name)
        ->mutable_store_conf()
        ->set_label_path(*files().labels);
  }
  return input;
}

std::vector<LayerProto> CaffePhase::Ancestry(const std::string& layer) const {
  std::set<std::string> names = {layer};
  std::vector<LayerProto> layers;
  for (size_t i = made_.size(); i-- > 0;) {
    if (!names.contains(made_[i].name())) continue;
    names.insert(made_[i].srclayers().begin(), made_[i].srclayers().end());
    layers.push_back(made_[i]);
  }
  std::ranges::reverse(layers);
  return layers;
}

// The job's own layers tell, once they are built.
Shape CaffePhase::SampleShape(int index) const {
  JobProto part;
  for (LayerProto& layer : Ancestry(Values(index))) {
    layer.clear_param();
    if (layer.type() == kInput && layer.store_conf().shape().empty() &&
        !layer.store_conf().has_path()) {
      const bool is_records = std::ranges::count(records_, layer.name()) > 0;
      const auto& path = is_records ? data_.train.path : data_.train.labels;
      if (!path) {
        throw BadInput("it needs the size of a sample of '{}'; give {}", Excerpt(layer.name()),
                       is_records ? "--shape or --data" : "--data and --labels");
      }
      layer.mutable_store_conf()->set_path(*path);
    }
    *part.mutable_neuralnet()->add_layer() = std::move(layer);
  }
  JobSource source;
  source.path = "the job before it";
  source.text = JobText(part);
  const Job job = WithSchemas(Job(source), {.phases = {kTrain}, .only_shapes = true});
  ParameterTable table(0);
  return BuildPredictingNet(job, kTrain, table).layers.back().shape;
}

bool CaffePhase::Learns(const std::string& layer) const {
  return std::ranges::any_of(Ancestry(layer), [](const LayerProto& one) {
    return !one.frozen() && !std::ranges::all_of(one.param(), &ParamProto::frozen);
  });
}

CaffeUses CaffePhase::UsesOf(int top) const {
  CaffeUses uses;
  std::set<std::string> copies = {conf().top(top)};
  for (size_t at = position_ + 1; at < layers_.size(); ++at) {
    const caffe::Layer& layer = layers_[at]->conf;
    const std::string& type = layer.type();
    bool rearranges = false;
    for (int i = 0; i < layer.bottom_size(); ++i) {
      if (!copies.contains(layer.bottom(i)) || type == "Silence") continue;
      if (type == "Split" || (has_loss_ && (Reshapes(layer) || type == "Slice"))) {
        rearranges = true;
      } else if (type == "EuclideanLoss") {
        uses.squared_targets = true;
      } else if (i == 1 && type == "SigmoidCrossEntropyLoss") {
        uses.sigmoid_targets = true;
      } else if (i == 1 && (type == "SoftmaxWithLoss" || type == "Accuracy")) {
        uses.labels = true;
      } else {
        uses.net = true;
      }
    }
    for (const std::string& name : layer.top()) copies.erase(name);
    if (rearranges) copies.insert(layer.top().begin(), layer.top().end());
  }
  return uses;
}

void CaffePhase::Write(int index, CaffeBlob blob) {
  if (index < conf().top_size()) blobs_[conf().top(index)] = std::move(blob);
}

LayerProto& CaffePhase::Add(const std::string& name, const std::string& settings,
                            const std::vector<std::string>& sources) {
  LayerProto& layer = made_.emplace_back();
  layer.set_name(name);
  for (size_t number = made_.size(); !names_.insert(layer.name()).second; ++number) {
    layer.set_name(fmt::format("{}_{}", name, number));
  }
  MergeSettings(settings, layer);
  layer.mutable_srclayers()->Add(sources.begin(), sources.end());
  return layer;
}

void CaffePhase::ExpectBottoms(int count) const {
  if ((count == 0 || conf().bottom_size() == count) && conf().top_size() <= 1) return;
  throw BadInput("it is imported with {} and 1 top, but has {} and {}",
                 count > 0 ? Counted(count, "bottom") : "any bottoms", conf().bottom_size(),
                 conf().top_size());
}

LayerProto& CaffePhase::Emit(const std::string& settings, int bottoms, int rank) {
  ExpectBottoms(bottoms);
  if (rank == 0) rank = Bottom(0).rank;
  LayerProto& layer = Add(conf().name(), settings);
  for (int i = 0; i < conf().bottom_size(); ++i) layer.add_srclayers(Values(i));
  Write(0, {layer.name(), rank});
  return layer;
}

void CaffePhase::AddParameter(LayerProto& layer, const char* role, const caffe::Layer& owner,
                              int index, const std::string& init) {
  const caffe::Param& given =
      index < owner.param_size() ? owner.param(index) : caffe::Param::default_instance();
  const std::string name = layer.name() + "." + role;
  ParamProto& param = *layer.add_param();
  if (!given.name().empty()) {
    if (const auto [first, is_new] = shared_.emplace(given.name(), name); !is_new) {
      param.set_share_from(first->second);
      param.set_sum_gradients(true);
      return;
    }
  }
  imported_.weights.emplace(name, WeightSource{owner.name(), index});
  if (!init.empty()) MergeSettings(init, *param.mutable_init());
  if (given.lr_mult() == 0) {
    param.set_frozen(true);
    return;
  }
  if (given.lr_mult() != 1) param.set_lr_scale(given.lr_mult());
  if (given.decay_mult() != 1) param.set_wd_scale(given.decay_mult());
}

void CaffePhase::AddFixedParameter(LayerProto& layer, const char* role, const caffe::Layer& owner,
                                   float fill) {
  layer.add_param()->set_frozen(true);
  imported_.weights.emplace(layer.name() + "." + role,
                            WeightSource{.layer = owner.name(), .fill = fill});
}

void CaffePhase::AddStatistic(const LayerProto& layer, const char* role, int index) {
  imported_.weights.emplace(layer.name() + "." + role, WeightSource{conf().name(), index, true});
}

const caffe::Layer* CaffePhase::ScaleAfter() const {
  if (position_ + 1 == layers_.size() || conf().top_size() != 1) return nullptr;
  const std::string& blob = conf().top(0);
  const caffe::Layer& next = layers_[position_ + 1]->conf;
  if (next.type() != "Scale" || next.bottom_size() != 1 || next.bottom(0) != blob ||
      next.top_size() != 1 || next.loss_weight_size() > 0) {
    return nullptr;
  }
  const auto reads = [&](const CaffeLayer* layer) {
    return std::ranges::count(layer->conf.bottom(), blob) > 0;
  };
  const auto later = layers_.begin() + static_cast<ptrdiff_t>(position_) + 2;
  return next.top(0) == blob || std::none_of(later, layers_.end(), reads) ? &next : nullptr;
}

void CaffePhase::Absorb() {
  ++position_;
  Write(0, Bottom(0));
}

}  // namespace lionet
