// Caffe's solver as a job's steps, updater and schedule.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "data/file_kind.h"
#include "formats/caffe/phase.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

std::string RuleSettings(const caffe::Solver& solver, std::set<std::string>& notes) {
  const std::string type = Lowered(
      solver.has_solver_type() ? caffe::Solver::OldType_Name(solver.solver_type()) : solver.type());
  // Caffe adds its delta to the root of a mean square, and these updaters add theirs under it.
  const std::string squared_delta = fmt::format("delta: {:.4g}", solver.delta() * solver.delta());
  if (type == "sgd") return fmt::format("type: kSGD momentum: {}", solver.momentum());
  if (type == "nesterov") return fmt::format("type: kNesterov momentum: {}", solver.momentum());
  if (type == "adagrad") return "type: kAdaGrad " + squared_delta;
  if (type == "rmsprop") {
    return fmt::format("type: kRMSProp rmsprop_conf {{ rho: {} }} {}", solver.rms_decay(),
                       squared_delta);
  }
  if (type == "adadelta") {
    return fmt::format("type: kAdaDelta adadelta_conf {{ rho: {} }} delta: {}", solver.momentum(),
                       solver.delta());
  }
  if (type != "adam") throw BadInput("Lionet cannot import the type '{}'", Excerpt(solver.type()));
  const std::string betas =
      fmt::format("adam_conf {{ beta1: {} beta2: {} }}", solver.momentum(), solver.momentum2());
  if (solver.weight_decay() == 0) {
    return fmt::format("type: kAdamW {} delta: {}", betas, solver.delta());
  }
  notes.insert(
      "Adam with weight decay became kAdam, which decays as Caffe does, but does not correct the "
      "bias of its first steps");
  return fmt::format("type: kAdam {} {}", betas, squared_delta);
}

std::string ScheduleSettings(const caffe::Solver& solver) {
  const std::string& policy = solver.lr_policy();
  if (policy == "fixed") return "type: kFixed";
  if (policy == "step" || policy == "exp") {
    return fmt::format("type: kStep step_conf {{ gamma: {} change_freq: {} }}", solver.gamma(),
                       policy == "exp" ? 1 : solver.stepsize());
  }
  if (policy == "inv") {
    return fmt::format("type: kInverse inverse_conf {{ gamma: {} pow: {} }}", solver.gamma(),
                       solver.power());
  }
  if (policy == "poly") {
    return fmt::format("type: kLinear linear_conf {{ final_lr: 0 change_freq: {} power: {} }}",
                       solver.max_iter(), solver.power());
  }
  if (policy != "multistep") {
    throw BadInput("Lionet cannot import the lr_policy '{}'", Excerpt(policy));
  }
  std::string table = fmt::format("step: 0 step_lr: {}", solver.base_lr());
  for (int i = 0; i < solver.stepvalue_size(); ++i) {
    table += fmt::format(" step: {} step_lr: {:.6g}", solver.stepvalue(i),
                         solver.base_lr() * std::pow(solver.gamma(), i + 1));
  }
  return fmt::format("type: kFixedStep fixedstep_conf {{ {} }}", table);
}

}  // namespace

JobProto ImportSolver(const caffe::Solver& solver, const std::string& path,
                      std::set<std::string>& notes) {
  JobProto job;
  UpdaterProto& updater = *job.mutable_updater();
  try {
    if (solver.regularization_type() != "L2") {
      throw BadInput("Lionet cannot import the regularization_type '{}'",
                     Excerpt(solver.regularization_type()));
    }
    if (!solver.has_base_lr()) throw BadInput("it needs a `base_lr`");
    MergeSettings(RuleSettings(solver, notes), updater);
    MergeSettings(ScheduleSettings(solver), *updater.mutable_learning_rate());
  } catch (const Error& error) {
    throw BadInput("{}: {}", path, error.what());
  }
  updater.mutable_learning_rate()->set_base_lr(solver.base_lr());
  if (solver.weight_decay() != 0) updater.set_weight_decay(solver.weight_decay());
  if (solver.clip_gradients() >= 0) updater.set_clip_norm(solver.clip_gradients());

  job.set_train_steps(solver.max_iter());
  if (solver.display() != 0) job.set_disp_freq(solver.display());
  job.set_test_steps(solver.test_iter());
  if (solver.test_iter() != 0 && solver.test_interval() != 0) {
    job.set_test_freq(solver.test_interval());
    if (!solver.test_initialization()) job.set_test_after(solver.test_interval());
  }
  if (solver.snapshot() != 0) {
    job.set_checkpoint_freq(solver.snapshot());
    job.set_checkpoint_after(solver.snapshot());
  }
  if (solver.random_seed() >= 0) job.set_seed(solver.random_seed());
  if (solver.iter_size() > 1) job.mutable_cluster()->set_batch_shards(solver.iter_size());
  return job;
}

}  // namespace lionet
