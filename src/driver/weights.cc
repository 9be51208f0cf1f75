#include "driver/weights.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "driver/plan.h"
#include "job/excerpt.h"
#include "job/site.h"
#include "launch/console.h"
#include "runtime/devices.h"

namespace lionet {

std::string SomeNames(std::vector<std::string> names) {
  constexpr size_t kMost = 12;
  if (names.size() <= kMost) return Join(names);
  const size_t more = names.size() - kMost;
  names.resize(kMost);
  return fmt::format("{} and {} more", Join(names), more);
}

std::set<std::string> KeepFitting(const ParameterTable& table, Saved& saved) {
  std::map<std::string, Shape> wanted;
  for (const Parameter& parameter : table.parameters())
    wanted[parameter.name] = parameter.spec.shape;
  std::vector<std::string> left_out;
  std::set<std::string> misfits;
  std::vector<std::string> shapes;
  std::erase_if(saved.checkpoint.tensors, [&](const auto& entry) {
    const std::string& name = entry.first;
    const auto found = wanted.find(name);
    if (found == wanted.end()) {
      if (!name.starts_with("state/")) left_out.push_back(Excerpt(name));
      return true;
    }
    if (FitsShape(entry.second.shape, found->second)) return false;
    misfits.insert(name);
    shapes.push_back(fmt::format("{} ({} there, {} here)", name,
                                 Excerpt(ToString(entry.second.shape)), ToString(found->second)));
    return true;
  });
  Say(fmt::format("Loaded {} from {}", Counted(std::ssize(saved.checkpoint.tensors), "parameter"),
                  saved.path.string()));
  if (!left_out.empty()) Say("Left out, as the net has no such parameter: " + SomeNames(left_out));
  if (!shapes.empty()) Say("Left out, as of another shape: " + SomeNames(shapes));
  return misfits;
}

Trained LoadTrained(const Job& job, const RunOptions& options, const ParameterTable& table,
                    const std::set<std::string>& unused) {
  const std::optional<Saved> newest = FindCheckpoint(job, options);
  if (!newest && job.proto().checkpoint_path().empty()) {
    throw BadInput(
        "there are no weights to use: the workspace {} has no checkpoint; train the job, or give "
        "--checkpoint or --workspace",
        job.workspace().string());
  }
  Trained trained{std::vector<float>(static_cast<size_t>(table.BlockSize(0))), ""};
  std::set<std::string> loaded = unused;
  const auto fill = [&](const Saved& saved) {
    for (const Parameter& parameter : table.parameters()) {
      if (unused.contains(parameter.name)) continue;
      const StoredTensor* tensor =
          FindTensor(saved.checkpoint, saved.path, parameter.name, parameter.spec.shape);
      if (tensor == nullptr) continue;
      CopyToBlock(parameter, parameter.shards.at(0), tensor->values, trained.values);
      loaded.insert(parameter.name);
    }
    if (!saved.Vocabulary().empty()) trained.vocabulary = saved.Vocabulary();
  };
  if (newest) {
    fill(*newest);
  } else {
    for (const std::string& path : job.proto().checkpoint_path()) {
      Saved saved = OpenCheckpoint(job, path);
      KeepFitting(table, saved);
      fill(saved);
    }
  }
  std::vector<std::string> missing;
  for (const Parameter& parameter : table.parameters()) {
    if (loaded.contains(parameter.name)) continue;
    missing.push_back(fmt::format("{} ({})", parameter.name, ToString(parameter.spec.shape)));
  }
  if (missing.empty()) return trained;
  if (newest) {
    throw BadInput("{} is of another net: it lacks {}", newest->path.string(), SomeNames(missing));
  }
  throw BadInput("{}: no file of `checkpoint_path` has {}",
                 job.Where(job.proto(), "checkpoint_path"), SomeNames(missing));
}

Device OpenOwnDevice(const Job& job, const RunOptions& options) {
  const DeviceChoice choice = ChooseDevice(ProcessDevice(job, options.device, true, 0));
  for (const std::string& reason : choice.passed_over) Say("Not using " + reason);
  return Device(
      OpenDevice(choice.device, {ChoosePrecision(options), job.proto().deterministic(),
                                 WorkerThreads(options, 1), ReadSiteSettings().cache_folder}));
}

void PrintResult(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0) {
    throw RunFailed("cannot write to standard output");
  }
}

}  // namespace lionet
