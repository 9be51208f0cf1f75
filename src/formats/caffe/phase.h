// One phase of a Caffe net while it becomes a job's layers. Caffe's layers write blobs, often in
// place; a job's layers name other layers. So each blob is followed to its latest writer.
#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/caffe/net.h"

namespace lionet {

struct CaffeBlob {
  std::string layer;  // The job's layer that gives its values. Labels have none.
  int rank = 4;
  std::string labels{};   // If it holds labels, the name of the input's top.
  std::string records{};  // The input that they come with; "" for the net's only one.
};

// What the later layers do with a blob, or with a rearrangement of it.
struct CaffeUses {
  bool net = false;  // They compute from it.
  bool labels = false;
  bool sigmoid_targets = false;
  bool squared_targets = false;
};

bool HasLoss(const CaffeNet& net);

// Its errors leave out the layer's place, which Run adds.
class CaffePhase {
 public:
  CaffePhase(const CaffeNet& net, caffe::Phase phase, const CaffeData& data, ImportedNet& imported);

  std::vector<LayerProto> Run();

  // ---- For the function of a type of layer.

  const caffe::Layer& conf() const { return layers_[position_]->conf; }
  const CaffeData& data() const { return data_; }
  bool is_test() const { return phase_ == caffe::TEST; }
  bool has_loss() const { return has_loss_; }
  const CaffeData::Files& files() const {
    return is_test() && has_loss_ ? data_.test : data_.train;
  }
  // The job's inputs that feed the net, and Caffe's tops that hold labels or targets.
  std::vector<std::string>& records() { return records_; }
  std::set<std::string>& answers() { return answers_; }
  std::set<std::string>& frozen_norms() { return imported_.frozen_norms; }
  void Note(const std::string& note) { imported_.notes.insert(note); }

  // What `bottom` reads. Throws if there is none.
  const CaffeBlob& Bottom(int index) const;
  // The job's layer that gives a bottom's values, or its labels. Each throws if it has none.
  std::string Values(int index) const;
  std::string Labels(int index);
  // Of one sample of a bottom. Throws if neither the files nor the options tell.
  Shape SampleShape(int index) const;
  // Whether the output of a layer of the job depends on a parameter that is trained.
  bool Learns(const std::string& layer) const;
  CaffeUses UsesOf(int top) const;
  // Throws unless it has that many bottoms, or for 0 any, and at most one top.
  void ExpectBottoms(int count) const;
  // The job's axis for one of Caffe's, which may count from the end, on the first bottom.
  int Axis(int axis) const { return axis < 0 ? axis + Bottom(0).rank : axis; }
  // Says what a `top` now holds.
  void Write(int index, CaffeBlob blob);

  // A layer of the job, with `settings` as text, and `name` or a numbered form of it. The reference
  // is valid until the next.
  LayerProto& Add(const std::string& name, const std::string& settings,
                  const std::vector<std::string>& sources = {});
  // The usual case: it has the name, reads the `bottoms` and writes the one top, of `rank` or
  // else of the first bottom's. A count of 0 is any from 1.
  LayerProto& Emit(const std::string& settings, int bottoms = 1, int rank = 0);

  // The layer's next parameter, from blob `index` of `owner` and the `param` of that index.
  void AddParameter(LayerProto& layer, const char* role, const caffe::Layer& owner, int index,
                    const std::string& init);
  // One that stays at `fill`.
  void AddFixedParameter(LayerProto& layer, const char* role, const caffe::Layer& owner,
                         float fill);
  void AddStatistic(const LayerProto& layer, const char* role, int index);

  // The next layer, if it is a Scale that alone reads this one's output. Absorb then passes over
  // it.
  const caffe::Layer* ScaleAfter() const;
  void Absorb();

 private:
  // A layer of the job, and all that it is computed from, in their order.
  std::vector<LayerProto> Ancestry(const std::string& layer) const;

  caffe::Phase phase_;
  const CaffeData& data_;
  ImportedNet& imported_;
  std::vector<const CaffeLayer*> layers_;
  bool has_loss_ = false;
  size_t position_ = 0;
  std::vector<LayerProto> made_;
  std::set<std::string> names_;
  std::map<std::string, CaffeBlob> blobs_;
  std::vector<std::string> records_;
  std::set<std::string> answers_;
  std::map<std::string, std::string> labelled_;  // From an input to the top of its labels.
  std::map<std::string, std::string> shared_;    // From Caffe's name of a parameter to the job's.
};

// By Caffe's type.
using CaffeRule = void (*)(CaffePhase&);
const std::map<std::string, CaffeRule>& CaffeRules();
void ImportData(CaffePhase& phase);
void ImportInput(CaffePhase& phase);
void ImportAccuracy(CaffePhase& phase);
void ImportEuclideanLoss(CaffePhase& phase);
void ImportSigmoidLoss(CaffePhase& phase);
void ImportSoftmaxLoss(CaffePhase& phase);

// Refuses a value of `field` other than the one that is imported.
void Expect(const char* field, int value, int wanted);

// ---- Settings as text.

inline constexpr const char* kFlattenSettings = "type: kReshape reshape_conf { shape: -1 }";

// "name: value ", unless that is the default.
template <typename Number>
std::string Unless(Number usual, const char* name, Number value) {
  return value == usual ? "" : fmt::format("{}: {} ", name, value);
}

// "name { settings }", unless there are none.
std::string Block(const char* name, const std::string& settings);

// "shape: 3 shape: 8 ".
std::string ShapeSettings(const Shape& shape);

// Merges text that the importer wrote around a file's numbers. Throws if one does not fit its
// field.
void MergeSettings(const std::string& text, google::protobuf::Message& message);

}  // namespace lionet
