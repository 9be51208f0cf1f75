#include "driver/precision.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/cores.h"
#include "base/fail.h"
#include "driver/launch_options.h"
#include "job/findings.h"
#include "launch/console.h"
#include "launch/launchers.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

constexpr const char* kFastest = "fastest";

// Nothing for kFastest.
std::optional<Precision> ParsePrecision(const std::string& name, const std::string& where) {
  const std::optional<Precision> known = FindPrecision(name);
  if (known || name == kFastest) return known;
  throw BadInput("{}Lionet has no precision '{}'; use fp32, tf32, bf16, fp16 or fastest", where,
                 name);
}

std::optional<Precision> NamedPrecision(const Job& job, const RunOptions& options) {
  const JobProto& conf = job.proto();
  if (options.precision) return ParsePrecision(*options.precision, "");
  if (!conf.has_precision()) return std::nullopt;
  return ParsePrecision(conf.precision(), job.Where(conf, "precision") + ": ");
}

bool AsksForFastest(const Job& job, const RunOptions& options) {
  return options.precision.value_or(job.proto().precision()) == kFastest;
}

std::string WorkerDevices(const Job& job, const RunOptions& options) {
  const ClusterProto& cluster = job.proto().cluster();
  const int64_t in_job = int64_t{cluster.nworker_groups()} * cluster.nworkers_per_group();
  const int workers = options.workers.value_or(std::min<int64_t>(in_job, kMaxProcesses));
  return ProcessDevice(job, options.device, true, workers);
}

// As far as the driver's host can tell, and nothing if the devices differ in it. A CUDA device that
// the host lacks is taken to be another host's, and a recent one.
std::optional<Precision> FastestOn(const std::string& devices) {
  std::set<Precision> fastest;
  for (const std::string& request : ParseDeviceList(devices)) {
    try {
      fastest.insert(ChooseDevice(request).device.fastest);
    } catch (const Error&) {
      fastest.insert(request.starts_with("cuda") ? Precision::kBf16 : Precision::kFp32);
    }
  }
  return fastest.size() == 1 ? std::optional(*fastest.begin()) : std::nullopt;
}

// Several groups of workers cannot share a loss scale.
std::optional<Precision> FastestFor(const Job& job, const RunOptions& options) {
  const std::optional<Precision> fastest = FastestOn(WorkerDevices(job, options));
  const bool has_groups = !options.workers && job.proto().cluster().nworker_groups() > 1;
  return has_groups && fastest == Precision::kFp16 ? std::nullopt : fastest;
}

// A run that left it to its devices has it only at the end of `trained_by`. Lionet 0.1.0 wrote
// neither, and its default was fp32. Nothing for weights that no run has written.
std::optional<Precision> TrainedIn(const Saved& saved) {
  const std::optional<JobProto>& job = saved.WrittenBy();
  if (!job) return std::nullopt;
  if (job->facts().has_precision()) return FindPrecision(job->facts().precision());
  const std::string trained_by = saved.Text("trained_by");
  return FindPrecision(trained_by.substr(trained_by.rfind(' ') + 1)).value_or(Precision::kFp32);
}

Job WithPrecision(const Job& job, Precision precision) {
  JobProto patch;
  patch.mutable_facts()->set_precision(PrecisionName(precision));
  return WithFindings(job, patch);
}

}  // namespace

std::optional<Precision> ChoosePrecision(const Job& job, const RunOptions& options) {
  if (const std::optional<Precision> named = NamedPrecision(job, options)) return named;
  // tf32 only permits rounding, so such a run can go on where there is none.
  if (const std::optional<Precision> kept = FindPrecision(job.proto().facts().precision())) {
    return kept == Precision::kTf32 ? std::nullopt : kept;
  }
  if (!AsksForFastest(job, options)) return std::nullopt;
  // No default is slower than fp32, and another host's `auto` may find a GPU where this has none.
  const std::optional<Precision> fastest = FastestFor(job, options);
  return fastest == Precision::kFp32 ? std::nullopt : fastest;
}

std::optional<Precision> ChoosePrecision(const RunOptions& options) {
  if (!options.precision) return std::nullopt;
  const std::optional<Precision> named = ParsePrecision(*options.precision, "");
  return named ? named : FastestOn(options.device.value_or("auto"));
}

Job WithPrecisionKept(Job job, const RunOptions& options, const Saved* saved) {
  const std::optional<Precision> before = saved != nullptr ? TrainedIn(*saved) : std::nullopt;
  if (!before) {
    const std::optional<Precision> chosen = ChoosePrecision(job, options);
    return chosen ? WithPrecision(job, *chosen) : std::move(job);
  }
  const Precision now = NamedPrecision(job, options).value_or(*before);
  if (now != *before) {
    PrintLine(
        fmt::format("Changed: precision: {} -> {}", PrecisionName(*before), PrecisionName(now)));
  } else if (AsksForFastest(job, options) && FastestFor(job, options).value_or(now) != now) {
    PrintLine(fmt::format("The run stays in {}; to change that, give --precision another by name",
                          PrecisionName(now)));
  }
  return WithPrecision(job, now);
}

}  // namespace lionet
