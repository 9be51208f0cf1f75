#include "driver/weights.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "driver/launch_options.h"
#include "driver/onnx_graphs.h"
#include "driver/precision.h"
#include "job/excerpt.h"
#include "job/site.h"
#include "launch/console.h"
#include "runtime/devices.h"
#include "store/model_folder.h"
#include "store/onnx_file.h"

namespace lionet {
namespace {

using Shapes = std::map<std::string, Shape>;

// What is saved beside weights, and that no net here needs: an updater's state, and PyTorch's
// counters and constant buffers.
bool IsNoWeight(const std::string& name, const FileTensor& tensor) {
  const auto ends = [&](const char* ending) { return name.ends_with(ending); };
  return name.starts_with("state/") ||
         std::ranges::any_of(std::array{"num_batches_tracked", "position_ids", "masked_bias",
                                        "inv_freq", "mask_token"},
                             ends) ||
         (ends("attn.bias") && tensor.shape.size() == 4);  // GPT-2's causal mask.
}

// A module that is saved inside a wrapper has a prefix on every name, such as "module.". Returns
// the shortest such prefix without which a name is one of the net's.
std::string WrapperPrefix(const FileTensors& tensors, const Shapes& wanted) {
  if (tensors.empty()) return "";
  const std::string& first = tensors.begin()->first;
  for (size_t length = 0; tensors.rbegin()->first.starts_with(first.substr(0, length));) {
    const auto is_wanted = [&](const auto& entry) {
      return wanted.contains(entry.first.substr(length));
    };
    if (std::ranges::any_of(tensors, is_wanted)) return first.substr(0, length);
    length = first.find('.', length) + 1;
    if (length == 0) break;
  }
  return "";
}

void RequireFinite(const Saved& saved, const std::string& name) {
  if (saved.checkpoint.tensors.at(name).finite) return;
  throw BadInput("{}: '{}' holds a NaN or an infinity", saved.path.string(), name);
}

// Whether the parameter has a row for each token.
bool IsByToken(const Job& job, const std::string& name) {
  return name == kHeadWeights ||
         std::ranges::any_of(job.proto().neuralnet().layer(), [&](const LayerProto& layer) {
           return layer.has_embedding_conf() && name == layer.name() + ".weight";
         });
}

// Gives a published model's tensors the net's names, and rows for the tokens that it adds.
void FitPublishedModel(const Job& job, const Shapes& wanted, FileTensors& tensors) {
  const auto is_known = [&](const std::string& name) {
    return wanted.contains(name) || name == kHeadWeights;
  };
  FileTensors fitted;
  for (auto& [stored, tensor] : tensors) {
    const std::string name = PublishedName(stored, is_known).value_or(stored);
    if (wanted.contains(name) && IsByToken(job, name) && tensor.shape.size() == 2 &&
        tensor.shape[0] < wanted.at(name)[0] && tensor.shape[1] == wanted.at(name).back()) {
      PrintLine(
          fmt::format("{} grows from {} to {} rows", name, tensor.shape[0], wanted.at(name)[0]));
      tensor = WithMoreRows(tensor, wanted.at(name)[0]);
    }
    fitted[name] = std::move(tensor);
  }
  if (fitted.contains(kHeadWeights) && !wanted.contains(kHeadWeights) &&
      std::ranges::count(fitted, fitted.at(kHeadWeights).checksum,
                         [](const auto& entry) { return entry.second.checksum; }) > 1) {
    fitted.erase(kHeadWeights);  // A tied head's second copy.
  }
  tensors = std::move(fitted);
}

Saved OpenStartingFile(const Job& job, const std::string& path) {
  const std::filesystem::path found = job.ResolveInput(path);
  if (IsOnnxFile(found)) return {found, OpenOnnxWeights(job, found)};
  return IsModelFolder(found) ? Saved(found, OpenModelFolder(found)) : OpenCheckpoint(job, path);
}

// "a (2x3), b (3)": the parameters that are not `found`, apart from those that `may_lack`.
std::string Missing(const FileTensors& found, const std::vector<StateTensor>& wanted,
                    const std::function<bool(const Parameter&)>& may_lack = nullptr) {
  std::vector<std::string> missing;
  for (const auto& [name, parameter, slot] : wanted) {
    if (name != parameter->name || found.contains(name)) continue;
    if (parameter->rule == Parameter::Rule::kLossScale) continue;  // Only a run in fp16 saves it.
    if (may_lack && may_lack(*parameter)) continue;
    missing.push_back(fmt::format("{} ({})", name, ToString(parameter->spec.shape)));
  }
  return SomeNames(missing);
}

// Adds the tensors of one file that parameters take, other than the `fresh` ones.
void AddFitting(const Job& job, const Shapes& wanted, const std::set<std::string>& fresh,
                Saved file, StartingWeights& start) {
  FileTensors& tensors = file.checkpoint.tensors;
  // A SINGA worker that owns no parameter saves none.
  if (tensors.empty() && job.proto().checkpoint_path_size() > 1) return;
  std::erase_if(tensors, [&](const auto& entry) {
    return !wanted.contains(entry.first) && IsNoWeight(entry.first, entry.second);
  });
  if (job.proto().has_model_path()) FitPublishedModel(job, wanted, tensors);
  for (const std::string& name : fresh) tensors.erase(name);
  const std::string prefix = WrapperPrefix(tensors, wanted);
  std::vector<std::string> left_out;
  std::vector<std::string> shapes;
  int64_t loaded = 0;
  for (auto& [stored_name, tensor] : tensors) {
    const std::string name = stored_name.substr(prefix.size());
    const auto found = wanted.find(name);
    if (found == wanted.end()) {
      left_out.push_back(Excerpt(stored_name));
    } else if (!FitsShape(tensor.shape, found->second)) {
      start.misfits.insert(name);
      shapes.push_back(fmt::format("{} ({} there, {} here)", name, Excerpt(ToString(tensor.shape)),
                                   ToString(found->second)));
    } else {
      RequireFinite(file, stored_name);
      start.merged.checkpoint.tensors[name] = std::move(tensor);
      ++loaded;
    }
  }
  if (loaded == 0) {
    std::vector<std::string> names;
    for (const auto& entry : wanted) names.push_back(entry.first);
    job.RefuseUnlessAllowed(
        kNothingLoaded,
        fmt::format("no parameter is loaded from {}, as none has the name and the shape of one "
                    "of its tensors. It has {}, and the net has {}. Name and size the layers as "
                    "the file does",
                    file.path.string(),
                    tensors.empty() ? "none" : SomeNames(shapes.empty() ? left_out : shapes),
                    SomeNames(names)));
  }
  PrintLine(
      fmt::format("Loaded {} from {}{}", Counted(loaded, "parameter"), file.path.string(),
                  prefix.empty() ? "" : fmt::format(", without the prefix '{}'", Excerpt(prefix))));
  if (!left_out.empty())
    PrintLine("Left out, as the net has no such parameter: " + SomeNames(left_out));
  if (!shapes.empty()) PrintLine("Left out, as of another shape: " + SomeNames(shapes));
  start.merged.step = file.step;
  if (!file.Vocabulary().empty() || start.merged.path.empty()) {
    start.merged.path = file.path;
    start.merged.checkpoint.metadata = std::move(file.checkpoint.metadata);
  }
}

}  // namespace

std::string SomeNames(std::vector<std::string> names) {
  constexpr size_t kMost = 12;
  if (names.size() <= kMost) return Join(names);
  const size_t more = names.size() - kMost;
  names.resize(kMost);
  return fmt::format("{} and {} more", Join(names), more);
}

// SINGA stores filters as [F, C * ky * kx], and a norm's vectors as [1, C, 1, 1].
bool FitsShape(Shape stored, Shape wanted) {
  if (wanted.size() > 2 && stored == Shape{wanted[0], ElementCount(wanted) / wanted[0]})
    return true;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  return stored == wanted;
}

FileTensors FindTensors(const Saved& saved, const std::vector<StateTensor>& wanted) {
  FileTensors found;
  for (const auto& [name, parameter, slot] : wanted) {
    if (!saved.checkpoint.tensors.contains(name)) continue;
    const FileTensor& tensor = found[name] = saved.checkpoint.tensors.at(name);
    if (!FitsShape(tensor.shape, parameter->spec.shape)) {
      throw BadInput("{} is of another net: its '{}' is {}, but the job's is {}",
                     saved.path.string(), name, ToString(tensor.shape),
                     ToString(parameter->spec.shape));
    }
    RequireFinite(saved, name);
  }
  return found;
}

FileTensors FindWeights(const Job& job, const Saved& saved,
                        const std::vector<StateTensor>& wanted) {
  FileTensors found = FindTensors(saved, wanted);
  const std::string missing = Missing(found, wanted);
  if (missing.empty()) return found;
  throw BadInput("{} is of another net: it lacks {}, which {} needs", saved.path.string(), missing,
                 job.source().path);
}

bool StartingWeights::IsNewAdapter(const Parameter& parameter) const {
  return parameter.spec.is_adapter && !misfits.contains(parameter.name) &&
         !merged.checkpoint.tensors.contains(parameter.name);
}

FileTensors FindWeights(const Job& job, const StartingWeights& start,
                        const std::vector<StateTensor>& wanted) {
  FileTensors found = FindTensors(start.merged, wanted);
  const std::string missing =
      Missing(found, wanted, [&](const Parameter& one) { return start.IsNewAdapter(one); });
  if (missing.empty()) return found;
  const auto is_untrained = [&](const StateTensor& one) {
    return one.parameter->conf->fresh() && !found.contains(one.name);
  };
  if (std::ranges::any_of(wanted, is_untrained)) {
    throw BadInput(
        "{}: its new head is not trained yet; run `lionet train` first, or name the --workspace "
        "that it trained in",
        job.source().path);
  }
  throw BadInput("{}: no file of `checkpoint_path` has {}",
                 job.Where(job.proto(), "checkpoint_path"), missing);
}

StartingWeights ReadStartingWeights(const Job& job, const ParameterTable& table) {
  Shapes wanted;
  std::set<std::string> fresh;
  for (const Parameter& parameter : table.parameters()) {
    if (&parameter == table.loss_scale()) continue;  // A new run finds its own.
    if (parameter.conf->fresh()) fresh.insert(parameter.name);
    wanted[parameter.name] = parameter.spec.shape;
  }
  StartingWeights start;
  for (int i = 0; i < job.proto().checkpoint_path_size(); ++i) {
    try {
      const std::string& path = job.proto().checkpoint_path(i);
      const bool is_published = IsSamePath(job, path, job.proto().model_path());
      AddFitting(job, wanted, is_published ? fresh : std::set<std::string>(),
                 OpenStartingFile(job, path), start);
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("{}: {}", job.Where(job.proto(), "checkpoint_path", i),
                                            error.what()));
    }
  }
  return start;
}

std::vector<float> Trained::Values(const ParameterTable& table) const {
  std::vector<float> values(table.BlockSize({0}));
  files->Read({{0}, 0, {0, std::ssize(values)}}, values);
  return values;
}

Trained OpenTrained(const Job& job, const std::optional<Saved>& saved, const ParameterTable& table,
                    const std::set<std::string>& unused) {
  if (!saved && job.proto().checkpoint_path().empty()) {
    throw BadInput(
        "there are no weights to use: the workspace {} has no checkpoint; train the job, or give "
        "--checkpoint or --workspace",
        job.workspace().string());
  }
  const StartingWeights start = saved ? StartingWeights() : ReadStartingWeights(job, table);
  const Saved& source = saved ? *saved : start.merged;
  std::vector<StateTensor> wanted = ParameterTensors(table);
  std::erase_if(wanted, [&](const StateTensor& tensor) { return unused.contains(tensor.name); });
  const FileTensors tensors =
      saved ? FindWeights(job, *saved, wanted) : FindWeights(job, start, wanted);
  return {std::make_shared<StateIo>(job, wanted, tensors), source.Vocabulary(), unused};
}

Device OpenOwnDevice(const Job& job, const RunOptions& options) {
  const DeviceChoice choice = ChooseDevice(ProcessDevice(job, options.device, true, 0));
  for (const std::string& reason : choice.passed_over) PrintLine("Not using " + reason);
  const Precision precision =
      ChoosePrecision(job, options).value_or(DefaultPrecision(choice.device));
  return Device(
      OpenDevice(choice.device, {precision, job.proto().deterministic(), WorkerThreads(options, 1),
                                 ReadSiteSettings().cache_folder}));
}

void PrintResult(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0) {
    throw RunFailed("cannot write to standard output");
  }
}

}  // namespace lionet
