#include "net/net_runner.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "support/devices.h"

namespace lionet {
namespace {

TrainingPlan::Options ModelOptions(const Job& job, const NetRunnerOptions& options) {
  const Topology topology{.batch_shards = options.batch_shards};
  if (!options.files) return {Task::kBench, topology};
  return {Task::kTrain, topology, FileStatistics(job)};
}

}  // namespace

Job TestJob(const std::string& text) {
  JobSource source;
  source.path = "test.conf";
  source.text = text;
  if (text.find("updater") == std::string::npos) {
    source.text += "\nupdater { type: kSGD learning_rate { type: kFixed } }";
  }
  return Job(source);
}

NetRunner::NetRunner(const std::string& job_text, const NetRunnerOptions& options)
    : job_(TestJob(job_text)),
      phase_(options.phase),
      plan_(job_, ModelOptions(job_, options)),
      batches_(plan_, phase_),
      passes_(plan_.Passes(phase_, 0)),
      device_(OpenTestDevice(options.device)),
      values_(device_.Allocate(plan_.table().BlockSize({0}) * sizeof(float))),
      frozen_(device_.Allocate(plan_.table().BlockSize({0, true}) * sizeof(float))),
      gradients_(device_.Allocate(values_.size)) {
  for (const Pass& pass : passes_) {
    if (!compiled_.contains(pass.net)) compiled_[pass.net] = Compile(*pass.net);
  }
  for (const Parameter& parameter : plan_.table().parameters()) {
    std::vector<float> values(ElementCount(parameter.spec.shape));
    Initialize(job_, parameter, values);
    Set(parameter.name, values);
  }
}

NetRunner::Compiled NetRunner::Compile(const Net& net) {
  Executable::Options options{};
  options.parameters.own = values_;
  options.parameters.frozen[{0, true}] = frozen_;
  for (const Term& term : net.objective) options.outputs[std::to_string(term.value)] = term.value;
  Compiled compiled{lionet::Compile(device_, net, options), {}};
  compiled.run = compiled.executable.Capture({}, {.own = gradients_});
  return compiled;
}

const Parameter& NetRunner::parameter(const std::string& name) const {
  const auto& parameters = plan_.table().parameters();
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  if (found == parameters.end()) throw RunFailed("the net has no parameter '{}'", name);
  return *found;
}

void NetRunner::Set(const std::string& name, const std::vector<float>& values) {
  const Parameter& target = parameter(name);
  if (std::ssize(values) != ElementCount(target.spec.shape)) {
    throw RunFailed("{} numbers do not fill '{}', {}", values.size(), name,
                    ToString(target.spec.shape));
  }
  const Buffer buffer = target.shards[0].group.frozen ? frozen_ : values_;
  std::vector<float> block = device_.Read(buffer);
  CopyToBlock(target, target.shards[0], values, block);
  device_.backend().Upload(std::as_bytes(std::span(block)), buffer);
}

std::vector<float> NetRunner::Whole(const std::string& name, Buffer block) const {
  const Parameter& source = parameter(name);
  std::vector<float> whole(ElementCount(source.spec.shape));
  CopyFromBlock(source, source.shards[0], device_.Read(block), whole);
  return whole;
}

std::vector<float> NetRunner::Get(const std::string& name) const {
  return Whole(name, parameter(name).shards[0].group.frozen ? frozen_ : values_);
}

std::vector<float> NetRunner::Gradient(const std::string& name) const {
  const Shard& shard = parameter(name).shards[0];
  if (shard.group.frozen) return std::vector<float>(ElementCount(shard.shape));  // It has none.
  return Whole(name, gradients_);
}

void NetRunner::Run(int64_t step, int micro_batch) {
  const Pass& pass = passes_.at(micro_batch);
  const Compiled& compiled = compiled_.at(pass.net);
  const int64_t batch = plan_.BatchSize(phase_);
  std::vector<std::byte> feed(pass.net->feed_bytes[0]);
  batches_.Fill(pass, {step, {step * batch, (step + 1) * batch}}, feed);
  compiled.executable.Feed(feed);
  device_.Zero(compiled.executable.metrics());
  compiled.run();
  last_ = pass.net;
}

NetRunner::Objective NetRunner::objective() const {
  Objective objective;
  for (const Term& term : last_->objective) {
    for (const double number : compiled_.at(last_).executable.Read(std::to_string(term.value))) {
      objective.sum += number * term.weight;
      objective.magnitude += std::abs(number * term.weight);
    }
  }
  return objective;
}

std::vector<float> NetRunner::Metric(const std::string& name) const {
  const std::vector<float> block = device_.Read(compiled_.at(last_).executable.metrics());
  std::vector<float> numbers;
  for (const lionet::Metric& metric : last_->metrics) {
    if (last_->metric_names[metric.name] != name) continue;
    numbers.insert(numbers.end(), block.begin() + metric.floats.first,
                   block.begin() + metric.floats.end);
  }
  if (numbers.empty()) throw RunFailed("the net has no metric '{}'", name);
  return numbers;
}

}  // namespace lionet
