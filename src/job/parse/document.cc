#include "job/parse/document.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/parse/connect.h"
#include "job/parse/includes.h"
#include "job/phases.h"
#include "job/singa/upgrade.h"

namespace lionet {
namespace {

using google::protobuf::FieldDescriptor;
using ProtoMessage = google::protobuf::Message;
using google::protobuf::TextFormat;

// A list in brackets has one recorded line for all its values, so later indices may have none.
int LineOf(const TextFormat::ParseInfoTree& lines, const FieldDescriptor& field, int index) {
  if (!field.is_repeated()) return lines.GetLocation(&field, -1).line;
  const int line = lines.GetLocation(&field, index).line;
  return line >= 0 ? line : lines.GetLocation(&field, 0).line;
}

// The fields that are set, and the lists written as `gpu: []`.
std::vector<const FieldDescriptor*> WrittenFields(const ProtoMessage& message,
                                                  const TextFormat::ParseInfoTree& lines) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated() && message.GetReflection()->FieldSize(message, field) == 0 &&
        LineOf(lines, *field, 0) >= 0) {
      fields.push_back(field);
    }
  }
  return fields;
}

// Sets the field in `to`, or appends to it if it is repeated. Text holds every type exactly.
void CopyValue(const ProtoMessage& from, const FieldDescriptor& field, int index,
               ProtoMessage& to) {
  std::string text;
  TextFormat::PrintFieldValueToString(from, &field, field.is_repeated() ? index : -1, &text);
  TextFormat::ParseFieldValueFromString(text, &field, &to);
}

bool HasPhases(const LayerProto& layer) { return layer.include_size() + layer.exclude_size() > 0; }

// Whether `layer` is in every phase that `patch` includes, and in none that it excludes.
bool Selects(const LayerProto& patch, const LayerProto& layer) {
  const auto has_layer = [&](int phase) { return InPhase(layer, static_cast<Phase>(phase)); };
  return (patch.has_name() ? NameMatches(patch.name(), layer.name())
                           : HasPhases(patch) && HasPhases(layer)) &&
         std::ranges::all_of(patch.include(), has_layer) &&
         std::ranges::none_of(patch.exclude(), has_layer);
}

std::vector<LayerProto*> Select(const LayerProto& patch, NetProto& net) {
  std::vector<LayerProto*> selected;
  std::vector<LayerProto*> exact;
  for (LayerProto& layer : *net.mutable_layer()) {
    if (!Selects(patch, layer)) continue;
    selected.push_back(&layer);
    if (HasPhases(patch) && std::ranges::equal(patch.include(), layer.include()) &&
        std::ranges::equal(patch.exclude(), layer.exclude())) {
      exact.push_back(&layer);
    }
  }
  return exact.empty() ? selected : exact;
}

[[noreturn]] void RefuseUnmatched(const std::string& option, const LayerProto& patch,
                                  const NetProto& net) {
  if (!patch.has_name()) {
    throw BadInput("{}: a layer needs a name, to say which one to change", option);
  }
  std::vector<std::string> names;
  for (const LayerProto& layer : net.layer()) names.push_back(layer.name());
  const std::string name = Excerpt(patch.name());
  if (std::ranges::count(names, patch.name()) > 0) {
    throw BadInput(
        "{}: no layer '{}' is in the phases that include or exclude selects. To add "
        "one, give it a type.",
        option, name);
  }
  if (std::ranges::any_of(
          names, [&](const std::string& other) { return other.starts_with(patch.name() + "."); })) {
    throw BadInput("{0}: '{1}' is a use of a block. To change all its layers, write \"{1}.*\".",
                   option, name);
  }
  throw BadInput("{}: the job has no layer '{}'.{} To add one, give it a type.", option, name,
                 Suggestion(name, names));
}

// Refuses a patch that would change more than it says.
void CheckSelection(const std::string& option, const LayerProto& patch,
                    const std::vector<LayerProto*>& selected) {
  const std::string name = Excerpt(selected.front()->name());
  if (selected.size() > 1 && !patch.has_name()) {
    throw BadInput("{}: a layer with no name selects {} layers. Give its name.", option,
                   selected.size());
  }
  const bool sets_path = patch.store_conf().has_path() || patch.store_conf().has_label_path() ||
                         patch.char_rnn_conf().has_path();
  if (selected.size() > 1 && sets_path) {
    throw BadInput(
        "{}: {} layers are named '{}', and all would get the same path. Select one, "
        "with `include: kTrain` or `include: kTest`.",
        option, selected.size(), name);
  }
  if (!InPhase(patch, kTrain) && InPhase(*selected.front(), kTrain)) {
    throw BadInput(
        "{}: layer '{}' also serves training, so it cannot be changed for another "
        "phase alone. Leave out `include` to change it everywhere.",
        option, name);
  }
}

void CheckLayerCount(const TextName& name, int64_t count) {
  if (count > kMaxLayers) {
    throw BadInput("{}: the net is past the limit of {} layers", name.name, kMaxLayers);
  }
}

}  // namespace

Document::Document(const std::string& path, const std::string& text, const Bindings& constants) {
  const TextName name = SplicedName(path, text);
  file_ = ExpandFile(name, text, constants);
  Read(name, file_.text);
  if (job_.neuralnet().layer_size() > 0) ConnectLayers();
}

void Document::Patch(const std::string& option, const std::string& text) {
  Read({option, false}, PlainText({option, false}, text));
}

void Document::AddFinding(const std::string& text) { Read({"--set", false}, text); }

void Document::Read(const TextName& name, const std::string& text) {
  JobProto parsed;
  Lines lines;
  texts_.push_back(name);
  ParseText([&](int line) { return At(texts_.size() - 1, line); }, text, parsed, lines);
  const int64_t headings = name.is_file ? std::ssize(file_.uses) : 0;
  CheckLayerCount(name, parsed.neuralnet().layer_size() - headings);
  Merge(parsed, lines, job_);
  CheckLayerCount(name, job_.neuralnet().layer_size() - headings);
}

std::string Document::At(size_t text, int line) const {
  return text == 0 ? file_.Where(texts_[0], line) : texts_[text].At(line);
}

void Document::ConnectLayers() {
  auto& layers = *job_.mutable_neuralnet()->mutable_layer();
  std::vector<Written> written;
  for (LayerProto& layer : layers) {
    const int line = places_.at({&layer, nullptr, 0}).line;
    const int use = file_.uses.empty() || line < 0 ? kNoUse : file_.lines.at(line).use;
    written.push_back({&layer, use, use != kNoUse && file_.uses[use].heading == line});
  }
  const std::vector<Connected> connected =
      Connect(written, file_.uses, [&](const LayerProto& layer) { return Where(layer, "", 0); });

  // The layers keep their addresses, and so their places.
  layers.UnsafeArenaExtractSubrange(0, layers.size(), nullptr);
  for (const Written& entry : written) {
    if (entry.is_heading) headings_.mutable_layer()->AddAllocated(entry.layer);
  }
  for (const Connected& entry : connected) {
    layers.AddAllocated(entry.layer);
    for (const LayerProto& copy : entry.copies) CopyPlaces(*entry.layer, *layers.Add() = copy);
  }
}

void Document::CopyPlaces(const ProtoMessage& from, const ProtoMessage& to) {
  for (auto place = places_.lower_bound({&from, nullptr, 0});
       place != places_.end() && std::get<0>(place->first) == &from; ++place) {
    const auto& [message, field, index] = place->first;
    places_[{&to, field, index}] = place->second;
    if (field == nullptr || field->message_type() == nullptr) continue;
    const auto inner = [list = field,
                        at = index](const ProtoMessage& outer) -> const ProtoMessage& {
      const auto& reflection = *outer.GetReflection();
      return list->is_repeated() ? reflection.GetRepeatedMessage(outer, list, at)
                                 : reflection.GetMessage(outer, list);
    };
    CopyPlaces(inner(from), inner(to));
  }
}

void Document::Upgrade() {
  singa::Upgrade(job_, [&](const ProtoMessage& from, const ProtoMessage& to) {
    for (auto place = places_.lower_bound({&from, nullptr, 0});
         place != places_.end() && std::get<0>(place->first) == &from; ++place) {
      const Field* field = std::get<1>(place->first);
      const Field* namesake = field ? to.GetDescriptor()->FindFieldByName(field->name()) : nullptr;
      if (field == nullptr || namesake != nullptr) places_[{&to, namesake, 0}] = place->second;
    }
  });
}

void Document::Finish() {
  if (job_.has_neuralnet()) SizeOutputs(*job_.mutable_neuralnet());
}

void Document::SetBatch(const std::string& option, int batch) {
  texts_.push_back({option, false});
  const auto record = [&](const ProtoMessage& settings, const char* field) {
    Record(settings, settings.GetDescriptor()->FindFieldByName(field), 0, -1);
  };
  bool found = false;
  for (LayerProto& layer : *job_.mutable_neuralnet()->mutable_layer()) {
    if (!InPhase(layer, kTrain) || !IsInput(layer)) continue;
    if (IsStoreInput(layer)) {
      layer.mutable_store_conf()->clear_batchsize();
      layer.mutable_store_conf()->add_batchsize(batch);
      record(layer.store_conf(), "batchsize");
    } else if (layer.dummy_conf().shape_size() > 0) {
      layer.mutable_dummy_conf()->set_shape(0, batch);
      record(layer.dummy_conf(), "shape");
    } else {
      continue;
    }
    found = true;
  }
  if (!found) throw BadInput("{}: the job has no training input with a batch size", option);
}

void Document::Merge(const ProtoMessage& from, const Lines& lines, ProtoMessage& to) {
  for (const Field* field : WrittenFields(from, lines)) {
    if (!texts_.back().is_file && field->message_type() == LayerProto::descriptor() &&
        &to == &job_.neuralnet()) {
      PatchLayers(static_cast<const NetProto&>(from), lines, *field);
    } else {
      MergeField(from, lines, *field, to);
    }
  }
}

void Document::MergeField(const ProtoMessage& from, const Lines& lines, const Field& field,
                          ProtoMessage& to) {
  const auto& reflection = *to.GetReflection();
  const bool repeated = field.is_repeated();
  if (repeated) reflection.ClearField(&to, &field);
  const int count = repeated ? reflection.FieldSize(from, &field) : 1;
  for (int index = 0; index < count; ++index) {
    const int line = LineOf(lines, field, index);
    if (field.message_type() == nullptr) {
      CopyValue(from, field, index, to);
      Record(to, &field, index, line);
      continue;
    }
    // A block that a patch only changes keeps its place in the file.
    const bool is_new = repeated || !reflection.HasField(to, &field);
    ProtoMessage& inner =
        repeated ? *reflection.AddMessage(&to, &field) : *reflection.MutableMessage(&to, &field);
    if (is_new) {
      Record(to, &field, index, line);
      Record(inner, nullptr, 0, line);
    }
    Merge(repeated ? reflection.GetRepeatedMessage(from, &field, index)
                   : reflection.GetMessage(from, &field),
          *lines.GetTreeForNested(&field, repeated ? index : -1), inner);
  }
}

void Document::PatchLayers(const NetProto& from, const Lines& lines, const Field& field) {
  const std::string& option = texts_.back().name;
  NetProto& net = *job_.mutable_neuralnet();
  for (int index = 0; index < from.layer_size(); ++index) {
    const LayerProto& patch = from.layer(index);
    const Lines& patch_lines = *lines.GetTreeForNested(&field, index);
    const std::vector<LayerProto*> selected = Select(patch, net);
    if (selected.empty()) {
      if (!patch.has_name() || !(patch.has_type() || patch.has_user_type()) ||
          patch.name().find('*') != std::string::npos) {
        RefuseUnmatched(option, patch, net);
      }
      LayerProto& added = *net.add_layer();
      Record(net, &field, net.layer_size() - 1, -1);
      Record(added, nullptr, 0, -1);
      Merge(patch, patch_lines, added);
      continue;
    }
    CheckSelection(option, patch, selected);
    std::vector<const Field*> changes = WrittenFields(patch, patch_lines);
    std::erase_if(changes, [](const Field* change) {
      return change->number() == LayerProto::kNameFieldNumber ||
             change->number() == LayerProto::kIncludeFieldNumber ||
             change->number() == LayerProto::kExcludeFieldNumber;
    });
    if (changes.empty()) {
      throw BadInput(
          "{}: nothing is set on layer '{}'. Its name, include and exclude only select "
          "the layer to change.",
          option, Excerpt(selected.front()->name()));
    }
    for (LayerProto* layer : selected) {
      for (const Field* change : changes) MergeField(patch, patch_lines, *change, *layer);
    }
  }
}

void Document::Record(const ProtoMessage& message, const Field* field, int index, int line) {
  places_[{&message, field, index}] = {texts_.size() - 1, line};
}

std::string Document::Where(const ProtoMessage& message, const std::string& field,
                            int index) const {
  const auto& reflection = *message.GetReflection();
  const Field* descriptor = message.GetDescriptor()->FindFieldByName(field);
  // A replaced list leaves behind the places of values that are gone.
  const bool is_set = descriptor != nullptr &&
                      (descriptor->is_repeated() ? index < reflection.FieldSize(message, descriptor)
                                                 : reflection.HasField(message, descriptor));
  auto found = is_set ? places_.find({&message, descriptor, index}) : places_.end();
  if (found == places_.end()) found = places_.find({&message, nullptr, 0});
  if (found == places_.end()) return texts_.front().name;
  return At(found->second.text, found->second.line);
}

}  // namespace lionet
