// A way of exchanging: where a job's parameters lie, and how the workers' gradients reach them.
// Each way has a file of its own in this folder, and ChooseExchange picks one. Other code does not
// know which: it asks this interface, or the two objects that it makes for a running process.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "train/training_plan.h"

namespace lionet {

class Reconciler;
class WorkerExchange;
struct BucketCopy;
struct WorkerParts;

// What the driver needs in order to stop, save and recover a job. The lists are of processes.
struct Supervision {
  // The workers that the driver holds, and tells where to stop. Any others just keep up with them.
  std::vector<int> leaders;
  // The processes of each list hold a whole state between them. The first list's is the one saved.
  std::vector<std::vector<int>> copies;
  // Those whose committed steps a new generation can begin from. With none, it takes a checkpoint.
  std::vector<int> resumable{};
  // A state is whole, without a further exchange, only at multiples of this many steps.
  int64_t state_period = 1;
  // Whether a worker's parameters can differ from those that the job saves, at the same step.
  bool workers_drift = false;
};

class Exchange {
 public:
  // Gives the net that runs these micro-batches in one pass.
  using NetOf = std::function<const Net*(const std::vector<MicroBatch>&)>;

  explicit Exchange(const TrainingPlan& plan) : plan_(plan) {}
  virtual ~Exchange() = default;

  // Who holds and updates the parameters that are not split by feature: kServers, or a worker.
  virtual int holder() const = 0;
  // How many workers run one copy of the net together.
  virtual int workers_per_copy() const { return 1; }
  // What the worker of that rank in a group runs, in order. By default, workers share out the
  // micro-batches of a training step, and each evaluates batches of its own, a micro-batch at a
  // time.
  virtual std::vector<Pass> Passes(Phase phase, int rank, const NetOf& net_of) const;
  // Whether a worker holds the servers' parameters, frozen ones too, only while it uses them.
  virtual bool shards_parameters() const { return false; }
  // Whether every pass sends its gradient of those parameters, which lies in its arena only until
  // the servers have taken it. Otherwise a worker has room for all of it, and sends a step's sum.
  virtual bool streams_gradients() const { return false; }
  // The states, each as large as a bucket, that a server keeps on the host and saves.
  virtual std::vector<std::string> host_states() const { return {}; }

  virtual std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const = 0;
  // Null where a bucket has no other copy to keep up with.
  virtual std::unique_ptr<Reconciler> ForBucket(const BucketCopy& copy) const;

  virtual Supervision supervision() const = 0;
  // The mean bytes of tensors that pass between all processes in a step.
  virtual uint64_t StepBytes() const = 0;

 protected:
  const TrainingPlan& plan() const { return plan_; }
  // The pass of micro-batch `leaf`, of a batch that is cut into `leaves`.
  Pass PassOf(Phase phase, int leaf, int leaves, const NetOf& net_of) const;

 private:
  const TrainingPlan& plan_;
};

// It looks only at the plan's job, task and topology, and throws if those do not go together.
std::unique_ptr<Exchange> ChooseExchange(const TrainingPlan& plan);

// Whether evaluations compute with other weights than training does: their moving average, or the
// servers' own in place of a look-ahead.
bool EvaluatesOtherWeights(const TrainingPlan& plan);

// Into how many micro-batches the job's `micro_batch` needs a batch to be cut.
int FewestMicroBatches(const Job& job, int64_t batch);
// How many server groups the job's `cluster` block asks for.
int ServerGroups(const Job& job);
// How many workers a running job is to have when its hosts have room for `capacity`.
int WorkersFor(const TrainingPlan& plan, int capacity);

}  // namespace lionet
