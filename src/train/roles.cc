#include "train/roles.h"

#include <algorithm>
#include <limits>
#include <thread>

#include "base/fail.h"
#include "base/fault_point.h"
#include "base/logging.h"
#include "job/site.h"
#include "train/process.h"
#include "train/worker/fit.h"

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
          OptionalIf(setup.has_workspace(), setup.workspace()),
          {setup.findings().begin(), setup.findings().end()},
          setup.is_written_out()};
}

// A separate server reads no data, and its host need have none.
TrainingPlan::Options OptionsOf(const wire::Setup& setup, const Job& job, int process) {
  const auto task = static_cast<Task>(setup.task());
  return {task,
          {setup.workers(), setup.separate_servers(), setup.batch_shards(), setup.worker_groups(),
           setup.server_groups(), setup.narrow_weights(), static_cast<DType>(setup.product_type())},
          task == Task::kBench || process >= setup.workers() ? nullptr : FileStatistics(job)};
}

Precision PrecisionOf(const wire::Setup& setup, const DeviceInfo& device) {
  return setup.has_precision() ? static_cast<Precision>(setup.precision())
                               : DefaultPrecision(device);
}

// The workers with work on the host of `process`.
int WorkersOnHost(const wire::Setup& setup, const TrainingPlan& plan, int process) {
  int workers = 0;
  for (int other = 0; other < setup.addresses_size(); ++other) {
    workers +=
        plan.IsActive(other) && setup.addresses(other).host() == setup.addresses(process).host();
  }
  return workers;
}

}  // namespace

Roles::Roles(int process, const wire::Setup& setup, int turn, Endpoint& endpoint,
             std::function<void()> while_serving, const OpenBackend& open_backend)
    : endpoint_(endpoint),
      while_serving_(std::move(while_serving)),
      outbox_(endpoint),
      job_(SourceOf(setup)),
      plan_(job_, OptionsOf(setup, job_, process)),
      choice_(ChooseDevice(setup.device(), turn, WorkersOnHost(setup, plan_, process))),
      device_(open_backend(choice_.device,
                           {PrecisionOf(setup, choice_.device), job_.proto().deterministic(),
                            setup.threads(), ReadSiteSettings().cache_folder})),
      context_{plan_,
               process,
               device_,
               endpoint,
               outbox_,
               continuations_,
               links_,
               snapshots_,
               clipper_,
               process < setup.addresses_size() && setup.addresses(process).host() == 0,
               [this](bool wait) { HandleMessages(wait); }},
      links_(context_, setup, std::bind_front(&Roles::Deliver, this)),
      clipper_(context_) {
  if (plan_.IsActive(process)) {
    RequireFit(plan_, process, choice_, PrecisionOf(setup, choice_.device));
  }
  if (const int number = process - plan_.topology().ServerProcess(0, 0); number >= 0) {
    server_.emplace(context_, number);
  }
  if (plan_.IsActive(process)) worker_.emplace(context_);
}

void Roles::SetUp(const wire::Setup& setup) {
  for (int process = 0; process < setup.addresses_size(); ++process) {
    endpoint_.Connect(process, setup.addresses(process));
  }
  wire::Header header;
  wire::Ready& ready = *header.mutable_control()->mutable_ready();
  ready.set_device(
      choice_.sharers > 1 && choice_.device.kind != "cpu"
          ? fmt::format("{} shared by {} workers", Describe(choice_.device), choice_.sharers)
          : Describe(choice_.device));
  for (const std::string& reason : choice_.passed_over) ready.add_passed_over(reason);
  ready.set_precision(static_cast<int>(PrecisionOf(setup, choice_.device)));
  if (worker_) worker_->DescribeData(ready);
  ready.set_compile_seconds(device_.compile_seconds());
  FaultPoint("ready");
  endpoint_.Send(kDriver, header);
}

void Roles::Run(const wire::Setup& setup, const std::function<void(const Error&)>& report) {
  SetUp(setup);
  for (;;) {
    try {
      for (;; orders_.pop_front()) {
        while (orders_.empty()) HandleMessages(true);
        if (orders_.front().kind() == wire::Order::kExit) return FaultPoint("exit");
        try {
          Obey(orders_.front());
        } catch (const Worker::UnreadableData& error) {
          report(error);
          for (;;) HandleMessages(true);
        }
      }
    } catch (const Halted&) {
      Halt();
    }
  }
}

void Roles::Halt() {
  FaultPoint("halt");
  links_.Close();
  continuations_.Clear();
  orders_.clear();
  outbox_.Clear();
  snapshots_.StopWriting();
  clipper_.Forget();
  context_.timed_step = 0;
  Range steps{0, std::numeric_limits<int64_t>::max()};
  if (worker_) steps = worker_->Halt();
  wire::Header header;
  wire::Committed& committed = *header.mutable_committed();
  committed.set_end(steps.end);
  if (server_) committed = server_->Halt();
  committed.set_first(std::max(committed.first(), steps.first));
  committed.set_end(std::min(committed.end(), steps.end));
  endpoint_.Send(kDriver, header);
}

// The process dies with its driver, and the driver halts the job if any process dies or stalls. So
// every wait here has the driver's deadline.
void Roles::HandleMessages(bool wait) {
  if (while_serving_) while_serving_();
  bool served = false;
  while (const std::optional<Message> message = endpoint_.Receive({})) {
    Dispatch(*message);
    served = true;
  }
  served = continuations_.Poll() || served;
  const bool polls = links_.Poll() || !continuations_.empty();
  const std::chrono::milliseconds patience(snapshots_.Attend() ? 1 : 500);
  if (!wait || served) return;
  if (polls) return std::this_thread::yield();  // No message tells of the device's progress.
  if (const auto message = endpoint_.Receive(patience)) Dispatch(*message);
}

void Roles::Dispatch(const Message& message) {
  const wire::Header& header = message.header;
  switch (header.body_case()) {
    case wire::Header::kGradient:
    case wire::Header::kValues:
    case wire::Header::kFetch:
    case wire::Header::kTaken:
    case wire::Header::kSharedMemory:
    case wire::Header::kMapped:
    case wire::Header::kCommunicatorId:
    case wire::Header::kTransfers:
      return links_.OnMessage(message);
    case wire::Header::kChange:
    case wire::Header::kMerged:
      outbox_.Acknowledge(message);
      return server_.value().OnReconciling(message);
    case wire::Header::kActivation:
      outbox_.Acknowledge(message);
      return worker_.value().exchange().OnMessage(message);
    case wire::Header::kCredit:
      return outbox_.OnCredit(message);
    case wire::Header::kClock:
    case wire::Header::kFloor:
      return worker_.value().exchange().OnMessage(message);
    case wire::Header::kSquares:
      return clipper_.OnSquares(header.squares());
    case wire::Header::kControl:
      return SetUp(header.control().setup());
    case wire::Header::kState:
      return loader_.OnFrame(message.frame);
    case wire::Header::kStored:
      return snapshots_.OnStored();
    case wire::Header::kOrder:
      return Accept(header.order());
    default:
      throw RunFailed("process {} sent an unexpected message", header.sender());
  }
}

void Roles::Deliver(const wire::Header& header, const ReceivedTensor& tensor) {
  if (header.has_gradient()) return server_.value().OnGradient(header, tensor);
  if (header.has_fetch()) return server_.value().OnFetch(header);
  worker_.value().exchange().OnServerMessage(header, tensor);
}

// The long orders wait until the one in hand is done. The others act at once, even in mid-step.
void Roles::Accept(const wire::Order& order) {
  switch (order.kind()) {
    case wire::Order::kHalt:
      throw Halted{};
    case wire::Order::kSaveAt:
      if (worker_) worker_->SaveState();
      if (server_) server_->SaveAt(order.step());
      return;
    case wire::Order::kSave:
      if (worker_) worker_->SaveState();
      if (server_) server_->SaveLastState();
      return;
    case wire::Order::kWrite:
      return snapshots_.StartWriting(order);
    case wire::Order::kRelease:
      return snapshots_.Release(order);
    case wire::Order::kHold: {
      wire::Header header;
      header.mutable_held()->set_step(worker_.value().Hold());
      return endpoint_.Send(kDriver, header);
    }
    case wire::Order::kProceed:
      return worker_.value().Proceed(order.step());
    case wire::Order::kGoOn:
      if (!order.log_path().empty()) StartProcessLog(order.log_path());
      context_.timed_step = std::max(context_.timed_step, order.timed_step());
      return worker_.value().GoOnUntil(order.step());
    default:
      orders_.push_back(order);
  }
}

void Roles::Load(const wire::Order& order) {
  const bool only_frozen = order.kind() == wire::Order::kLoadFrozen;
  std::vector<HeldRange> held;
  if (server_) held = server_->PrepareToLoad(only_frozen);
  if (worker_) std::ranges::copy(worker_->PrepareToLoad(only_frozen), std::back_inserter(held));
  FaultPoint("load", order.step());
  loader_.Load(order.files(), held);
}

void Roles::Begin(const wire::Order& order) {
  if (!order.log_path().empty()) StartProcessLog(order.log_path());
  Log(fmt::format("starting at step {} on {}", order.step(), Describe(choice_.device)));
  FaultPoint("begin", order.step());
  links_.Open();
  snapshots_.Begin(order.step());
  if (worker_) worker_->Begin(order.step());
  if (server_) server_->Begin(order.step());
}

void Roles::Obey(const wire::Order& order) {
  wire::Header header;
  wire::Done& done = *header.mutable_done();
  if (order.kind() == wire::Order::kLoad || order.kind() == wire::Order::kLoadFrozen) Load(order);
  if (order.kind() == wire::Order::kBegin) Begin(order);
  if (order.kind() == wire::Order::kTrain) done = worker_.value().Train(order.step());
  if (order.kind() == wire::Order::kEvaluate) {
    worker_.value().Evaluate(static_cast<Phase>(order.phase()), 0, order.keeps_samples());
  }
  if (order.kind() == wire::Order::kDiagnose) {
    if (const auto finding = worker_.value().Diagnose({context_.process})) {
      *done.mutable_finding() = *finding;
    }
  }
  if (order.kind() == wire::Order::kProfile) done = worker_.value().Profile();
  endpoint_.Send(kDriver, header);
}

}  // namespace lionet
