// Caffe's input layers. Each top is records, labels or targets, by what the later layers do with
// it. Records and targets get a kInput each, and labels come with the records.
#include <algorithm>

#include "base/fail.h"
#include "formats/caffe/phase.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

const caffe::Data& DataOf(const caffe::Layer& layer) {
  if (layer.has_hdf5_data_param()) return layer.hdf5_data_param();
  return layer.has_image_data_param() ? layer.image_data_param() : layer.data_param();
}

// Lionet's inputs give (x - mean) / std, and Caffe's (x - mean) * scale.
void Normalize(const CaffeData& data, const caffe::Transform& transform, StoreProto& store) {
  if (transform.scale() == 0) throw BadInput("its `scale` is 0");
  const float divisor = 1 / transform.scale();
  const auto& means = transform.mean_value();
  if (!data.mean_file.empty()) {
    store.set_mean_file(data.mean_file);
  } else if (means.size() == 1) {
    store.set_mean_value(means[0]);
  } else {
    *store.mutable_channel_mean() = means;
    if (data.bgr) std::ranges::reverse(*store.mutable_channel_mean());
  }
  if (divisor == 1) return;
  if (store.channel_mean().empty()) {
    store.set_std_value(divisor);
  } else {
    store.mutable_channel_std()->Resize(means.size(), divisor);
  }
}

// One top of an input layer, as its file describes it.
struct Top {
  int index;
  int64_t batch;
  Shape sample;  // Empty if only the data can tell.
  caffe::Transform transform{};
  int random_skip = 0;
  bool is_label = false;  // It is the one whole number that a database has for each record.
};

LayerProto& AddInput(CaffePhase& phase, const Top& top) {
  const int64_t batch = top.batch * (phase.is_test() ? 1 : phase.data().accumulated);
  // Caffe's databases are shuffled when they are made, and the files that Lionet reads are not.
  const std::string store = fmt::format("batchsize: {} ", batch) + ShapeSettings(top.sample) +
                            Unless(0, "random_skip", top.random_skip) +
                            Unless(false, "shuffle", !phase.is_test());
  return phase.Add(top.index == 0 ? phase.conf().name() : phase.conf().top(top.index),
                   "type: kInput" + Block("store_conf", store));
}

int Rank(const Top& top) {
  return top.sample.empty() ? 4 : static_cast<int>(top.sample.size()) + 1;
}

CaffeBlob AddRecords(CaffePhase& phase, Top top) {
  const CaffeData& data = phase.data();
  const bool changed = !data.shape.empty() || !data.mean_file.empty() || data.bgr;
  if (!phase.records().empty() &&
      (data.train.path || (changed && phase.conf().type() == "Input"))) {
    throw BadInput("the net has several inputs, so set their data, shapes and means in the job");
  }
  if (!data.shape.empty()) top.sample = data.shape;
  LayerProto& input = AddInput(phase, top);
  StoreProto& store = *input.mutable_store_conf();
  if (phase.files().path) store.set_path(*phase.files().path);
  if (phase.files().labels && !phase.has_loss()) store.set_label_path(*phase.files().labels);
  Normalize(data, top.transform, store);

  const std::string name = phase.records().emplace_back(input.name());
  std::string last = name;
  if (data.bgr) {
    last =
        phase.Add(name + "/bgr", "type: kGather gather_conf { index: [2, 1, 0] }", {last}).name();
  }
  const std::string cut = Unless(0, "cropsize", top.transform.crop_size()) +
                          Unless(false, "mirror", top.transform.mirror());
  if (!cut.empty()) {
    last = phase.Add(name + "/crop", "type: kImagePreprocess" + Block("rgbimage_conf", cut), {last})
               .name();
  }
  return {last, Rank(top)};
}

CaffeBlob AddTargets(CaffePhase& phase, Top top) {
  const caffe::Transform& transform = top.transform;
  if (transform.has_mean_file() || transform.crop_size() > 0 || transform.mirror()) {
    throw BadInput("it gives targets, which are imported without mean_file, crop_size and mirror");
  }
  const CaffeData::Files& files = phase.files();
  if (files.path && !files.labels) {
    throw BadInput("its top '{}' holds the targets; give their file as {}",
                   Excerpt(phase.conf().top(top.index)),
                   phase.is_test() ? "--test-labels" : "--labels");
  }
  if (top.is_label && !phase.data().train.labels) top.sample = {1};
  LayerProto& input = AddInput(phase, top);
  StoreProto& store = *input.mutable_store_conf();
  store.set_has_label(false);
  if (files.labels) store.set_path(*files.labels);
  Normalize({}, transform, store);
  return {input.name(), Rank(top)};
}

// `records` is the input that an earlier top of the layer has become, if any.
CaffeBlob AddAnswers(CaffePhase& phase, const Top& top, const CaffeUses& uses,
                     const std::string& records) {
  // Without a file of targets, a single yes or no is the record's label.
  const bool label_is_target =
      !phase.data().train.labels &&
      (top.is_label || top.sample == Shape(std::max<size_t>(1, top.sample.size()), 1));
  const std::string& name = phase.conf().top(top.index);
  CaffeBlob blob = {"", Rank(top)};
  if (uses.squared_targets || (uses.sigmoid_targets && !label_is_target))
    blob = AddTargets(phase, top);
  blob.labels = name;
  blob.records = records;
  if (uses.labels || uses.sigmoid_targets || uses.squared_targets) phase.answers().insert(name);
  if (phase.answers().size() > 1 && phase.files().labels) {
    throw BadInput("the net has several sets of labels or targets, so set their files in the job");
  }
  return blob;
}

void AddTops(CaffePhase& phase, const std::vector<Top>& tops) {
  std::string records;
  for (const Top& top : tops) {
    const CaffeUses uses = phase.UsesOf(top.index);
    const bool feeds_net = uses.net && !top.is_label;
    phase.Write(top.index,
                feeds_net ? AddRecords(phase, top) : AddAnswers(phase, top, uses, records));
    if (feeds_net) records = phase.records().back();
  }
}

}  // namespace

void ImportData(CaffePhase& phase) {
  const caffe::Layer& conf = phase.conf();
  const caffe::Data& data = DataOf(conf);
  std::vector<Top> tops;
  tops.reserve(conf.top_size());
  for (int i = 0; i < conf.top_size(); ++i) {
    tops.push_back({.index = i,
                    .batch = data.batch_size(),
                    .sample = {},
                    .random_skip = data.rand_skip(),
                    .is_label = i > 0 && conf.type() != "HDF5Data"});
  }
  if (tops.empty()) throw BadInput("it needs a top");
  tops[0].transform = TransformOf(conf);
  if (data.new_height() > 0) {
    tops[0].sample = {data.is_color() ? 3 : 1, data.new_height(), data.new_width()};
  }
  AddTops(phase, tops);
}

void ImportInput(CaffePhase& phase) {
  const caffe::Layer& conf = phase.conf();
  const auto& shapes = conf.input_param().shape();
  std::vector<Top> tops;
  for (int i = 0; i < conf.top_size(); ++i) {
    const int at = shapes.size() == 1 ? 0 : i;
    if (at >= shapes.size() || shapes[at].dim().empty()) {
      throw BadInput(
          "it needs one `shape`, or one for each top, of the batch and a sample's sizes");
    }
    const auto& sizes = shapes[at].dim();
    tops.push_back(
        {i, sizes[0], sizes.size() == 1 ? Shape{1} : Shape(sizes.begin() + 1, sizes.end())});
  }
  AddTops(phase, tops);
}

caffe::Transform TransformOf(const caffe::Layer& layer) {
  caffe::Transform transform;
  transform.ParseFromString(DataOf(layer).SerializeAsString());
  transform.MergeFrom(layer.transform_param());
  return transform;
}

}  // namespace lionet
