#include "train/process.h"

#include <glog/logging.h>

#include <deque>
#include <memory>
#include <optional>

#include "base/fail.h"
#include "base/logging.h"
#include "base/plugins.h"
#include "runtime/devices.h"
#include "train/fit.h"
#include "train/worker.h"

namespace lionet {
namespace {

// The process dies with its driver, and the driver ends the job if any process dies. So no wait
// here can outlast the job.
Letter Await(Mailbox& mailbox) {
  for (;;) {
    if (std::optional<Letter> letter = mailbox.Receive(std::chrono::seconds(1))) return *letter;
  }
}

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

// One thread runs the worker and any server in the process, so neither needs a lock, and they do
// not fight over the device or the cores.
class Process {
 public:
  Process(int number, const wire::Setup& setup, Mailbox& mailbox)
      : mailbox_(mailbox),
        job_(SourceOf(setup)),
        task_(static_cast<Task>(setup.task())),
        model_(job_, {task_,
                      {setup.workers(), setup.separate_servers(), setup.batch_shards()},
                      task_ == Task::kBench ? nullptr : FileStatistics(job_)}),
        choice_(ChooseDevice(setup.device(), number)) {
    const Topology& topology = model_.topology();
    const bool works = number < model_.active_workers();
    if (works) RequireFit(model_, number, choice_.device);
    device_.emplace(OpenDevice(choice_.device,
                               {static_cast<Precision>(setup.precision()),
                                job_.proto().deterministic(), setup.threads(), setup.cache_folder()}));
    if (const int rank = number - topology.ServerProcess(0); rank >= 0) {
      server_.emplace(model_, rank, *device_, mailbox);
    }
    if (works) {
      worker_.emplace(model_, number, *device_, mailbox, server_ ? &*server_ : nullptr,
                      [this](bool wait) { ServeMail(wait); });
    }
  }

  void Run() {
    wire::Header header;
    wire::Ready& ready = *header.mutable_ready();
    ready.set_device(Describe(choice_.device));
    for (const std::string& reason : choice_.passed_over) ready.add_passed_over(reason);
    ready.set_training_records(worker_ ? worker_->training_records() : 0);
    ready.set_compile_seconds(device_->compile_seconds());
    mailbox_.Send(kDriver, header);
    for (;; orders_.pop_front()) {
      while (orders_.empty()) ServeMail(true);
      if (orders_.front().kind() == wire::Order::kExit) return;
      Obey(orders_.front());
    }
  }

 private:
  void ServeMail(bool wait) {
    if (wait) Dispatch(Await(mailbox_));
    while (std::optional<Letter> letter = mailbox_.Receive({})) Dispatch(*letter);
  }

  void Dispatch(const Letter& letter) {
    switch (letter.header.body_case()) {
      case wire::Header::kGradient:
        return server_.value().OnGradient(letter);
      case wire::Header::kValues:
        return worker_.value().exchange().OnValues(letter);
      case wire::Header::kActivation:
        return worker_.value().exchange().OnActivation(letter);
      case wire::Header::kState:
        return letter.header.state().holder() == kServers ? server_.value().LoadState(letter)
                                                          : worker_.value().LoadState(letter);
      case wire::Header::kOrder:
        return Accept(letter.header.order());
      default:
        throw RunFailed("process {} sent an unexpected message", letter.header.sender());
    }
  }

  // The long orders wait until the one in hand is done. The others act at once, even in mid-step.
  void Accept(const wire::Order& order) {
    switch (order.kind()) {
      case wire::Order::kBegin:
        if (!order.log_path().empty()) StartLog(order.log_path());
        LOG(INFO) << "starting at step " << order.step() << " on " << Describe(choice_.device);
        if (worker_) worker_->Begin(order.step());
        if (server_) server_->Begin(order.step());
        return;
      case wire::Order::kSave:
        if (worker_) worker_->SaveState();
        if (server_) server_->SaveState();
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

  void Obey(const wire::Order& order) {
    wire::Header header;
    wire::Done& done = *header.mutable_done();
    if (order.kind() == wire::Order::kTrain) done = worker_.value().Train(order.step());
    if (order.kind() == wire::Order::kTest) worker_.value().Evaluate(kTest, 0);
    if (order.kind() == wire::Order::kProfile) done = worker_.value().Profile();
    mailbox_.Send(kDriver, header);
  }

  Mailbox& mailbox_;
  Job job_;
  Task task_;
  Model model_;
  DeviceChoice choice_;
  std::optional<Device> device_;
  std::optional<Server> server_;
  std::optional<Worker> worker_;
  std::deque<wire::Order> orders_;
};

}  // namespace

int RunProcess(int number, const std::string& address, const std::string& driver_address) {
  Mailbox mailbox(number, address);
  mailbox.Connect(kDriver, driver_address);
  wire::Header header;
  header.mutable_hello()->set_address(address);
  mailbox.Send(kDriver, header);
  try {
    const wire::Setup setup = Await(mailbox).header.setup();
    for (int process = 0; process < setup.addresses_size(); ++process) {
      if (process != number) mailbox.Connect(process, setup.addresses(process));
    }
    for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
    Process(number, setup, mailbox).Run();
    return 0;
  } catch (...) {
    const Error error = CurrentError();
    LOG(ERROR) << error.what();
    header.mutable_failure()->set_kind(static_cast<int>(error.kind()));
    header.mutable_failure()->set_message(error.what());
    mailbox.Send(kDriver, header);
  }
  for (;;) Await(mailbox);  // To exit now could lose the message. The driver ends this process.
}

}  // namespace lionet
