#include "store/onnx_torch.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "net/onnx/replay.h"

namespace lionet::onnx {
namespace {

// The texts between single quotes.
Names QuotedWords(const std::string& text) {
  Names words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, '\'') && std::getline(stream, word, '\'');) {
    words.push_back(word);
  }
  return words;
}

// A node's metadata has stack traces too. It stays an unknown field, which no job's facts keep.
std::string TracedCall(const NodeProto& node) {
  constexpr int kMetadata = 9;
  for (int i = 0; i < node.unknown_fields().field_count(); ++i) {
    const google::protobuf::UnknownField& field = node.unknown_fields().field(i);
    Entry entry;
    if (field.number() == kMetadata &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        entry.ParseFromString(field.length_delimited()) &&
        entry.key() == "pkg.torch.onnx.fx_node") {
      return entry.value();
    }
  }
  return "";
}

class Untier {
 public:
  Untier(GraphProto& graph, FileTensors& tensors) : graph_(graph), tensors_(tensors) {}

  // The older exporter restores each name by an Identity.
  void ByIdentities() {
    for (NodeProto& node : *graph_.mutable_node()) {
      if (OpOf(node) != "Identity" || node.input_size() != 1 || node.output_size() != 1 ||
          !tensors_.contains(node.input(0))) {
        continue;
      }
      AddCopy(node.input(0), node.output(0));
      node.clear_output();  // So nothing needs it.
    }
  }

  // The newer one records which of the module's tensors each node was traced with.
  void ByRecord(const TorchRecord& record) {
    struct Read {
      std::string* input;
      std::string meant;
    };
    std::map<std::string, std::vector<Read>> reads;
    for (NodeProto& node : *graph_.mutable_node()) {
      const Names arguments = record.Arguments(node);
      std::vector<std::string*> stored;
      for (std::string& input : *node.mutable_input()) {
        if (tensors_.contains(input)) stored.push_back(&input);
      }
      for (size_t i = 0; i < stored.size() && !arguments.empty(); ++i) {
        // A convolution with a folded batch norm reads what the module does not have.
        std::string meant = fmt::format("{}_{}", arguments[0], i);
        if (OpOf(node) == "Add") meant = arguments.back();  // A linear layer's bias.
        if (std::ranges::count(arguments, *stored[i]) > 0) meant = *stored[i];
        if (arguments.size() == stored.size()) meant = arguments[i];
        reads[*stored[i]].push_back({stored[i], meant});
      }
    }
    for (const auto& [name, all] : reads) {
      const std::string& keeper =
          std::ranges::count(all, name, &Read::meant) > 0 ? name : all[0].meant;
      for (const Read& read : all) {
        if (read.meant != keeper && AddCopy(name, read.meant)) *read.input = read.meant;
      }
    }
  }

  // Without either, a new batch norm may have one tensor of ones for its scale and its variance.
  void PartStatistics() {
    const std::map<std::string, std::string> uses = UsesOf(graph_);
    for (NodeProto& node : *graph_.mutable_node()) {
      if (OpOf(node) != "BatchNormalization" || node.output().empty()) continue;
      for (int i = 3; i < node.input_size(); ++i) {
        const std::string name = node.input(i);
        if (!tensors_.contains(name) || name.empty() || uses.at(name) == "s") continue;
        const std::string copy = node.output(0) + (i == 3 ? ".running_mean" : ".running_var");
        if (AddCopy(name, copy)) node.set_input(i, copy);
      }
    }
  }

 private:
  // False if another tensor has the name `copy`.
  bool AddCopy(const std::string& name, const std::string& copy) {
    if (tensors_.contains(copy)) return sources_[copy] == name;
    TensorProto tensor = *std::ranges::find(graph_.initializer(), name, &TensorProto::name);
    tensor.set_name(copy);
    *graph_.add_initializer() = tensor;
    tensors_.emplace(copy, tensors_.at(name));
    sources_[copy] = name;
    return true;
  }

  GraphProto& graph_;
  FileTensors& tensors_;
  std::map<std::string, std::string> sources_;  // Of the copies.
};

}  // namespace

// Its lines are such as "p_fc_bias: PARAMETER target='fc.bias'".
TorchRecord::TorchRecord(const GraphProto& graph) {
  std::istringstream lines(
      Lookup(graph.metadata_props(), "pkg.torch.export.ExportedProgram.graph_signature"));
  for (std::string line; std::getline(lines, line);) {
    for (const std::string& name : QuotedWords(line)) {
      learns_[name] = line.find(": PARAMETER") != std::string::npos;
      targets_[line.substr(0, line.find(':'))] = name;
    }
  }
  const auto is_parameter = [&](const std::string& name) { return Learns(name).value_or(false); };
  for (const ValueInfoProto& info : graph.value_info()) {
    const std::string from = Lookup(info.metadata_props(), "pkg.onnxscript.optimizer.folded_from");
    if (empty() || from.empty()) continue;
    learns_.emplace(info.name(), std::ranges::any_of(QuotedWords(from), is_parameter));
  }
}

std::optional<bool> TorchRecord::Learns(const std::string& name) const {
  return learns_.contains(name) ? std::optional(learns_.at(name)) : std::nullopt;
}

// A call is such as "%linear : ...(args = (%x, %p_fc_weight, %p_fc_bias), kwargs = {})".
Names TorchRecord::Arguments(const NodeProto& node) const {
  Names names;
  std::istringstream call(TracedCall(node));
  for (std::string word; std::getline(call, word, '%');) {
    const auto target = targets_.find(word.substr(0, word.find_first_of(" ,)]}")));
    if (target != targets_.end()) names.push_back(target->second);
  }
  return names;
}

void UntieMergedTensors(ModelProto& model, FileTensors& tensors) {
  const TorchRecord record(model.graph());
  Untier untier(*model.mutable_graph(), tensors);
  if (!record.empty()) {
    untier.ByRecord(record);
  } else if (model.producer_name() == "pytorch") {
    untier.ByIdentities();
  }
  untier.PartStatistics();
}

}  // namespace lionet::onnx
