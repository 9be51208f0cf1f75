#include "cli/job_options.h"

#include <filesystem>
#include <limits>

#include "base/cores.h"
#include "base/fail.h"
#include "launch/launchers.h"

namespace lionet {
namespace {

constexpr const char* kPrecisionHelp =
    "fp32, tf32, bf16, fp16 or fastest (default: the job's, else tf32 on CUDA and fp32 elsewhere)";

}  // namespace

void AddJobOptions(Options& options, RunOptions& run) {
  constexpr int kAny = std::numeric_limits<int>::max();
  run.program = std::filesystem::read_symlink("/proc/self/exe");
  options.Text("--device", run.device,
               "cpu, cuda[:N], opencl[:N] or auto; a list is dealt to the workers in turn");
  options.Text("--precision", run.precision, kPrecisionHelp);
  options.Integer("--workers", run.workers, 1, kMaxProcesses,
                  "Worker processes, each hosting a share of the parameters");
  options.Integer("--servers", run.servers, 0, kMaxProcesses - 1,
                  "Servers in processes of their own");
  options.Integer("--threads", run.threads, 1, kMaxThreads,
                  "CPU threads a worker (default: $OMP_NUM_THREADS, else its share of the cores)");
  options.Text("--hostfile", run.hostfile,
               "Hosts to run on, a line each: [user@]host [slots=N] [device=LIST] [lionet=PATH]");
  options.Text("--launcher", run.launcher,
               "local, ssh, slurm or mpi (default: ssh with --hostfile, slurm in an allocation)");
  options.Integer("--join", run.join, 0, kMaxProcesses,
                  "Let hosts come with `lionet join`, and wait for this many slots of theirs");
  options.Integer("--steps", run.steps, 0, kAny, "Training steps, in place of the job's");
  options.Integer("--batch", run.batch, 1, kAny, "The training batch of all workers together");
  options.Integer("--micro-batch", run.micro_batch, 1, kAny,
                  "The most samples that a worker computes at a time, in every phase");
  options.Text("--workspace", run.workspace, "The folder for checkpoints, metrics and logs");
  options.Repeated("--set", run.set, "Job text to merge over the file, such as 'seed: 7'");
  options.Repeated("--plugin", run.plugins, "A shared library of your own layers or updaters");
}

void AddModelOptions(Options& options, RunOptions& run) {
  options.RequiredText("JOB", run.job, "The job file, its workspace or a checkpoint");
  options.Text("--checkpoint", run.checkpoint, "The weights (default: the best, else the newest)");
  options.Text("--workspace", run.workspace, "The folder that holds the checkpoints");
  options.Repeated("--set", run.set, "Job text to merge over the file, as in training");
  options.Repeated("--plugin", run.plugins, "A shared library of your own layers or readers");
}

void AddDeviceOptions(Options& options, RunOptions& run) {
  options.Text("--device", run.device, "cpu, cuda[:N], opencl[:N] or auto");
  options.Text("--precision", run.precision, kPrecisionHelp);
  options.Integer("--threads", run.threads, 1, kMaxThreads, "CPU threads");
}

std::map<std::string, std::string> ParseInputs(const std::vector<std::string>& words) {
  std::map<std::string, std::string> paths;
  for (const std::string& word : words) {
    const size_t sign = word.find('=');
    std::error_code absent;
    if (sign == 0 || sign == std::string::npos || std::filesystem::exists(word, absent)) {
      if (paths.emplace("", word).second) continue;
      throw BadInput("--input is given twice without a name; write each as NAME=PATH");
    }
    if (!paths.emplace(word.substr(0, sign), word.substr(sign + 1)).second) {
      throw BadInput("--input names '{}' twice", word.substr(0, sign));
    }
  }
  return paths;
}

}  // namespace lionet
