#include "job/singa/upgrade.h"

#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/ranges.h"
#include "lionet/layer.h"

namespace lionet::singa {
namespace {

using ProtoMessage = google::protobuf::Message;

// SINGA had a type for each back end, and bridges for the edges between workers.
const std::map<LayerType, LayerType> kOwnTypes = {
    {kRecordInput, kInput},
    {kCSVInput, kInput},
    {kCharRNN, kText},
    {kCConvolution, kConvolution},
    {kCudnnConv, kConvolution},
    {kCudnnLRN, kLRN},
    {kCudnnActivation, kActivation},
    {kBM, kBatchNorm},
    {kCudnnBM, kBatchNorm},
    {kCudnnSoftmax, kSoftmax},
    {kCudnnSoftmaxLoss, kSoftmaxLoss},
    {kBridgeSrc, kSplit},
    {kBridgeDst, kSplit},
};

// The types that SINGA 0.3 had already deprecated, and what takes their place.
const std::map<LayerType, const char*> kReplacements = {
    {kShardData, "Use kRecordInput, on a kvfile of RecordProto values."},
    {kLMDBData, "Use kInput, on the data as a kvfile, IDX or CSV file."},
    {kLabel, "Remove it, and name the input layer as the loss's second source."},
    {kMnist, "Use kInput, with mean_value and std_value in its store_conf."},
    {kRGBImage, "Use kInput with a mean_file, followed by kImagePreprocess."},
};

// Those are the fields that the .proto files mark as deprecated. A user's own layer may read them.
void ClearIdleFields(ProtoMessage& message) {
  const auto& reflection = *message.GetReflection();
  const auto* user_type = message.GetDescriptor()->FindFieldByName("user_type");
  if (user_type != nullptr && reflection.HasField(message, user_type)) return;
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->is_extension()) continue;
    if (field->options().deprecated()) {
      reflection.ClearField(&message, field);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      ClearIdleFields(*reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        ClearIdleFields(*reflection.MutableRepeatedMessage(&message, field, i));
      }
    }
  }
}

// A kCharRNN's window has one more token than the net has time steps, for its kRNNLabel to read.
// A --set may also give a `char_rnn_conf` to a layer that has been upgraded before.
void MoveTextSettings(LayerProto& layer, const OnMoved& on_moved) {
  const CharRNNProto& text = layer.char_rnn_conf();
  const bool is_new = layer.type() == kCharRNN;
  if (is_new) layer.clear_store_conf();
  StoreProto& store = *layer.mutable_store_conf();
  if (is_new) store.set_has_label(false);
  if (is_new) store.set_singa_order(true);
  if (is_new || text.has_unroll_len()) {
    store.clear_shape();
    store.add_shape(text.unroll_len() + (store.has_label() ? 0 : 1));
  }
  if (is_new || text.has_batchsize()) {
    store.clear_batchsize();
    store.add_batchsize(text.batchsize());
  }
  if (text.has_path()) store.set_path(text.path());
  if (text.has_vocab_path()) store.set_vocab_path(text.vocab_path());
  if (text.has_hold_out()) store.set_hold_out(text.hold_out());
  if (text.has_shuffle()) store.set_shuffle(text.shuffle());
  if (text.has_tokens()) store.set_tokens(text.tokens());
  if (text.has_encoding()) store.set_encoding(text.encoding());
  if (text.has_facts()) *store.mutable_facts() = text.facts();
  if (on_moved && layer.has_char_rnn_conf()) on_moved(text, store);
  layer.clear_char_rnn_conf();
}

void UpgradeLayer(LayerProto& layer, const OnMoved& on_moved) {
  for (ParamProto& param : *layer.mutable_param()) {
    // SINGA's checkpoints and logs put "0#" before each name.
    if (param.share_from().starts_with("0#")) param.set_share_from(param.share_from().substr(2));
  }
  const LayerType own = OwnType(layer.type());
  if (layer.has_user_type() || !layer.has_type()) return;
  if (own == kText && (layer.type() != own || layer.has_char_rnn_conf())) {
    MoveTextSettings(layer, on_moved);
  }
  if (own == kInput && layer.type() != own && layer.has_store_conf()) {
    StoreProto& store = *layer.mutable_store_conf();
    store.set_singa_order(true);
    if (!store.has_backend() && !store.has_label_path()) {
      store.set_backend(layer.type() == kRecordInput ? "kvfile" : "textfile");
    }
  }
  layer.set_type(own);
}

// The two layers of an RBM name each other. The hidden one computes the whole chain, so the edge
// back to the visible one carries nothing.
void OpenRbmCircle(LayerProto& layer, const NetProto& net) {
  if (layer.type() != kRBMVis || layer.srclayers_size() != 2) return;
  const auto closes = [&](const LayerProto& other) {
    return other.name() == layer.srclayers(1) && other.type() == kRBMHid &&
           std::ranges::count(other.srclayers(), layer.name()) > 0;
  };
  if (std::ranges::any_of(net.layer(), closes)) layer.mutable_srclayers()->RemoveLast();
}

}  // namespace

LayerType OwnType(LayerType type) {
  const auto own = kOwnTypes.find(type);
  if (own == kOwnTypes.end()) return type;
  // A plug-in may bring a layer of its own under SINGA's name.
  return Registry<Layer>::Find(std::string(LayerType_Name(type))) ? type : own->second;
}

void Upgrade(JobProto& job, const OnMoved& on_moved) {
  ClearIdleFields(job);
  if (!job.has_neuralnet()) return;
  for (LayerProto& layer : *job.mutable_neuralnet()->mutable_layer()) {
    UpgradeLayer(layer, on_moved);
    OpenRbmCircle(layer, job.neuralnet());
  }
}

void CheckBeforeUpgrade(const Job& job) {
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    CheckRanges(job, layer.char_rnn_conf(), fmt::format("layer '{}': ", Excerpt(layer.name())));
  }
  const AlgProto& algorithm = job.proto().train_one_batch();
  if (algorithm.has_user_alg() || (algorithm.has_alg() && algorithm.alg() == kUserAlg)) {
    throw BadInput(
        "{}: Lionet has no `user_alg`; set `alg` to kBP, kBPTT or kCD, and write any other rule as "
        "a layer with an objective of its own, or as an updater",
        job.Where(algorithm));
  }
}

void RefuseRemains(const Job& job, const LayerProto& layer) {
  const auto refuse = [&](const char* field, const std::string& why) {
    throw BadInput("{}: layer '{}': {}", job.Where(layer, field), Excerpt(layer.name()), why);
  };
  for (const ParamProto& param : layer.param()) {
    if (!param.has_user_type() && param.type() == kParam) continue;
    refuse("param", "parameters have no types; for other behaviour, write an updater or a layer");
  }
  if (layer.has_user_type()) return;
  const std::string type(LayerType_Name(layer.type()));
  if (const auto replacement = kReplacements.find(layer.type());
      replacement != kReplacements.end()) {
    refuse("type", type + " was deprecated in SINGA 0.3, and Lionet does not have it. " +
                       replacement->second);
  }
  if (layer.type() == kRNNDummy || layer.type() == kCharRNNOutput) {
    refuse("type", type +
                       " is for sampling text, which needs no net of its own. Run `lionet generate "
                       "JOB --prompt TEXT` on the job that trained the model.");
  }
  if (layer.type() == kRBMVis && layer.srclayers_size() > 1) {
    refuse("srclayers",
           "the `srclayers` of a kRBMVis are its data, then its kRBMHid, whose one source is that "
           "kRBMVis");
  }
}

}  // namespace lionet::singa
