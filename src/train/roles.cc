#include "train/roles.h"

#include <glog/logging.h>

#include "base/fail.h"
#include "job/site.h"
#include "train/fit.h"
#include "train/process.h"

namespace lionet {
namespace {

template <typename T>
std::optional<T> OptionalIf(bool present, const T& value) {
  return present ? std::optional(value) : std::nullopt;
}

JobSource SourceOf(const wire::Setup& setup) {
  return {setup.job_path(),
          setup.job_text(),
          {setup.patches().begin(), setup.patches().end()},
          OptionalIf(setup.has_steps(), setup.steps()),
          OptionalIf(setup.has_batch(), setup.batch()),
          OptionalIf(setup.has_workspace(), setup.workspace())};
}

// A separate server reads no data, and its host need have none.
Model::Options OptionsOf(const wire::Setup& setup, const Job& job, int process) {
  const auto task = static_cast<Task>(setup.task());
  return {task,
          {setup.workers(), setup.separate_servers(), setup.batch_shards(), setup.worker_groups(),
           setup.server_groups()},
          task == Task::kBench || process >= setup.workers() ? nullptr : FileStatistics(job)};
}

}  // namespace

Roles::Roles(int process, const wire::Setup& setup, int turn, Mailbox& mailbox)
    : mailbox_(mailbox),
      outbox_(mailbox),
      job_(SourceOf(setup)),
      model_(job_, OptionsOf(setup, job_, process)),
      choice_(ChooseDevice(setup.device(), turn)),
      device_(OpenDevice(choice_.device,
                         {static_cast<Precision>(setup.precision()), job_.proto().deterministic(),
                          setup.threads(), ReadSiteSettings().cache_folder})),
      station_{model_, process, device_, mailbox, outbox_, [this](bool wait) { ServeMail(wait); }},
      clocks_(station_) {
  if (model_.IsActive(process)) RequireFit(model_, process, choice_.device);
  if (const int number = process - model_.topology().ServerProcess(0, 0); number >= 0) {
    server_.emplace(station_, number);
  }
  if (model_.IsActive(process)) worker_.emplace(station_, clocks_, server_ ? &*server_ : nullptr);
}

wire::Ready Roles::Readiness() {
  wire::Ready ready;
  ready.set_device(Describe(choice_.device));
  for (const std::string& reason : choice_.passed_over) ready.add_passed_over(reason);
  ready.set_training_records(worker_ ? worker_->training_records() : 0);
  ready.set_compile_seconds(device_.compile_seconds());
  return ready;
}

void Roles::Run() {
  for (;; orders_.pop_front()) {
    while (orders_.empty()) ServeMail(true);
    if (orders_.front().kind() == wire::Order::kExit) return;
    Obey(orders_.front());
  }
}

// The process dies with its driver, and the driver ends the job if any process dies. So no wait
// here can outlast the job.
void Roles::ServeMail(bool wait) {
  bool served = false;
  while (const std::optional<Letter> letter = mailbox_.Receive({})) {
    Dispatch(*letter);
    served = true;
  }
  const bool idle = wait && !served;
  outbox_.Flush(idle);
  if (!idle) return;
  if (const auto letter = mailbox_.Receive(std::chrono::seconds(1))) Dispatch(*letter);
}

void Roles::Dispatch(const Letter& letter) {
  const wire::Header& header = letter.header;
  switch (header.body_case()) {
    case wire::Header::kGradient:
      outbox_.Acknowledge(letter);
      return server_.value().OnGradient(letter);
    case wire::Header::kChange:
    case wire::Header::kMerged:
      outbox_.Acknowledge(letter);
      return server_.value().OnReconciling(letter);
    case wire::Header::kValues:
    case wire::Header::kActivation:
    case wire::Header::kCollectiveId:
      outbox_.Acknowledge(letter);
      return worker_.value().exchange().OnLetter(letter);
    case wire::Header::kCredit:
      return outbox_.OnCredit(letter);
    case wire::Header::kClock:
    case wire::Header::kFloor:
      return clocks_.OnLetter(header);
    case wire::Header::kState:
      return header.state().holder() == kServers ? server_.value().LoadState(letter)
                                                 : worker_.value().LoadState(letter);
    case wire::Header::kOrder:
      return Accept(header.order());
    default:
      throw RunFailed("process {} sent an unexpected message", header.sender());
  }
}

// The long orders wait until the one in hand is done. The others act at once, even in mid-step.
void Roles::Accept(const wire::Order& order) {
  switch (order.kind()) {
    case wire::Order::kBegin:
      if (!order.log_path().empty()) StartProcessLog(order.log_path());
      LOG(INFO) << "starting at step " << order.step() << " on " << Describe(choice_.device);
      ++station_.generation;
      if (worker_) worker_->Begin(order.step());
      if (server_) server_->Begin(order.step());
      return;
    case wire::Order::kSave:
      if (worker_) worker_->SaveState();
      if (server_) server_->SaveLastState();
      return;
    case wire::Order::kHold: {
      wire::Header header;
      header.mutable_held()->set_step(worker_.value().Hold());
      return mailbox_.Send(kDriver, header);
    }
    case wire::Order::kStopAt:
      return worker_.value().StopAt(order.step());
    default:
      orders_.push_back(order);
  }
}

void Roles::Obey(const wire::Order& order) {
  wire::Header header;
  wire::Done& done = *header.mutable_done();
  if (order.kind() == wire::Order::kTrain) done = worker_.value().Train(order.step());
  if (order.kind() == wire::Order::kTest) worker_.value().Evaluate(kTest, 0);
  if (order.kind() == wire::Order::kProfile) done = worker_.value().Profile();
  mailbox_.Send(kDriver, header);
}

}  // namespace lionet
