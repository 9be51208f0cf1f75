// One phase of a Caffe net while it becomes a job's layers. Caffe's layers write blobs, often in
// place; a job's layers name other layers. So each blob is followed to its latest writer.
#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/caffe_net.h"

namespace lionet {

struct CaffeBlob {
  std::string layer;  // In the job.
  int rank = 4;
  bool is_labels = false;
};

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
  std::set<std::string>& frozen_norms() { return imported_.frozen_norms; }
  void Note(const std::string& note) { imported_.notes.insert(note); }

  // What `bottom` reads. Throws if there is none.
  const CaffeBlob& Bottom(int index) const;
  // The job's axis for one of Caffe's, which may count from the end, on the first bottom.
  int Axis(int axis) const { return axis < 0 ? axis + Bottom(0).rank : axis; }
  // Says what a `top` now holds.
  void Write(int index, CaffeBlob blob);

  // A layer of the job, with `settings` as text, and `name` or a numbered form of it. The reference
  // is valid until the next.
  LayerProto& Add(const std::string& name, const std::string& settings);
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
  caffe::Phase phase_;
  const CaffeData& data_;
  ImportedNet& imported_;
  std::vector<const CaffeLayer*> layers_;
  bool has_loss_ = false;
  size_t position_ = 0;
  std::vector<LayerProto> made_;
  std::set<std::string> names_;
  std::map<std::string, CaffeBlob> blobs_;
  std::map<std::string, std::string> shared_;  // From Caffe's name of a parameter to the job's.
};

// By Caffe's type.
using CaffeRule = void (*)(CaffePhase&);
const std::map<std::string, CaffeRule>& CaffeRules();

// Merges text that the importer wrote around a file's numbers. Throws if one does not fit its
// field.
void MergeSettings(const std::string& text, google::protobuf::Message& message);

}  // namespace lionet
