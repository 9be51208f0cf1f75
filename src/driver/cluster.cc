// Bringing processes together, and giving them orders. cluster_watch.cc has their failures.
#include "driver/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "driver/launch_options.h"
#include "driver/precision.h"
#include "launch/console.h"
#include "launch/launchers.h"
#include "train/exchange/exchange.h"

namespace lionet {
namespace {

// Where the key file goes. Only training has a workspace of its own, which other tasks leave alone
// unless they wait for hosts to join.
std::filesystem::path KeyFolder(const TrainingPlan& plan, const RunOptions& options) {
  if (plan.task() != Task::kTrain && !options.join) return {};
  std::filesystem::create_directories(plan.job().workspace());
  return plan.job().workspace();
}

std::vector<int> Numbers(int first, int end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// Then a separate server needs the workers' threads and precision to give a hosted one's bits.
bool UpdateHasProducts(const TrainingPlan& plan) {
  const std::optional<UpdateRule>& rule = plan.rule();
  const auto is_whole = [&](const Parameter& parameter) { return rule->TakesWhole(parameter); };
  return rule && std::ranges::any_of(plan.table().parameters(), is_whole);
}

}  // namespace

wire::Order OrderOf(wire::Order::Kind kind, int64_t step) {
  wire::Order order;
  order.set_kind(kind);
  order.set_step(step);
  return order;
}

Cluster::Cluster(const TrainingPlan& plan, RunOptions options, std::optional<int> saved_threads,
                 Platform platform)
    : plan_(&plan),
      options_(std::move(options)),
      saved_threads_(saved_threads),
      open_transport_(std::move(platform.open_transport)),
      hosts_(options_, plan.topology().workers, plan.topology().separate_servers,
             KeyFolder(plan, options_), std::move(platform.spawner)) {
  TakeSeats(plan);
}

void Cluster::TakeSeats(const TrainingPlan& plan) {
  plan_ = &plan;
  address_ = endpoint_.emplace(hosts_.TicketOf(kDriver), open_transport_).Listen();
  members_.assign(hosts_.seats().size(), {});
  ChooseThreads();
}

// The thread count is part of the result. So the workers of a synchronous job all take the count
// of the host that has the fewest, for which they would wait anyway, and then they keep it.
void Cluster::ChooseThreads() {
  const std::vector<Seat>& seats = hosts_.seats();
  std::map<int, int> busy;  // By host.
  for (const int worker : plan_->ActiveWorkers()) ++busy[seats[worker].host];
  const auto own_threads = [&](const Seat& seat) {
    return WorkerThreads(options_, std::max(1, busy[seat.host]), seat.cores);
  };
  std::set<int> counts;
  bool keeps = !options_.threads && saved_threads_;
  for (const int worker : plan_->ActiveWorkers()) {
    counts.insert(own_threads(seats[worker]));
    keeps = keeps && *saved_threads_ <= RequestedThreads().value_or(seats[worker].cores);
  }
  if (keeps) {
    options_.threads = saved_threads_;
    if (counts != std::set{*saved_threads_}) {
      PrintLine(fmt::format(
          "Keeping the checkpoint's {} a worker, for the same bits; --threads changes it",
          Counted(*saved_threads_, "thread")));
    }
  } else if (counts.size() == 1 || plan_->topology().worker_groups == 1) {
    options_.threads = *counts.begin();
  }
  for (int worker = 0; worker < plan_->topology().workers; ++worker) {
    members_[worker].threads = own_threads(seats[worker]);
  }
  if (!UpdateHasProducts(*plan_)) return;
  for (Member& server : std::span(members_).subspan(plan_->topology().workers)) {
    server.threads = members_[0].threads;
  }
}

int Cluster::FittingWorkers() const {
  const int room = kMaxProcesses - plan_->topology().separate_servers;
  return WorkersFor(*plan_, std::min(hosts_.Capacity(), room));
}

bool Cluster::NeedsAssignment() const {
  return hosts_.NeedsAssignment() || FittingWorkers() != plan_->topology().workers;
}

void Cluster::AwaitCapacity() {
  hosts_.ReleaseLeavers();
  if (FittingWorkers() > 0) return;
  PrintLine("No host is left for workers. Waiting for one; to add one, run there: " +
            hosts_.JoinCommand());
  for (AwakeWatch watch; FittingWorkers() == 0; Sleep(0.005)) {
    StopSignals::ThrowIfReceived();
    if (watch.Seconds() > hosts_.join_timeout_seconds()) {
      throw RunFailed(
          "no host for workers came in {:g} s, the `join_timeout_seconds` of lionet.conf",
          hosts_.join_timeout_seconds());
    }
    WatchHosts();
  }
}

// The survivors lose their link to the driver, and so must have their new tickets at once.
void Cluster::AssignHosts(const TrainingPlan& plan) {
  std::set<int> living;
  for (const int process : All()) {
    if (members_[process].address && !members_[process].terminated) living.insert(process);
  }
  hosts_.AssignHosts(plan.topology().workers, living);
  TakeSeats(plan);
  StartMissing();
}

void Cluster::StartMissing() {
  std::vector<int> missing = All();
  std::erase_if(missing,
                [&](int process) { return std::exchange(members_[process].running, true); });
  for (const int process : missing) members_[process].begun = false;
  wire::Ticket common;
  *common.mutable_driver() = address_;
  common.set_plain_tensors(!plan_->job().proto().cluster().encrypt_tensors());
  hosts_.Start(missing, common, recovery().freeze_seconds());
}

void Cluster::Assemble() {
  StartMissing();
  since_message_ = {};
  AwaitAll([](const Member& member) { return member.address.has_value(); });

  for (const int process : All()) {
    if (members_[process].ready) continue;
    wire::Header header;
    *header.mutable_control()->mutable_setup() = SetupOf(process);
    Send(process, header);
  }
  AwaitAll([](const Member& member) { return member.ready.has_value(); });
  for (const int worker : plan_->ActiveWorkers()) CompareData(worker);
  // An agent's word of the pid may come after the process's own.
  while (std::ranges::count(hosts_.seats(), 0, &Seat::pid) > 0) Poll();
  for (const Seat& seat : hosts_.seats()) newcomers_.erase(seat.host);
}

void Cluster::AwaitAll(bool (*holds)(const Member&)) {
  while (!std::ranges::all_of(members_, holds)) {
    StopSignals::ThrowIfReceived();
    Poll();
  }
}

wire::Setup Cluster::SetupOf(int process) const {
  const JobSource& source = plan_->job().source();
  const Topology& topology = plan_->topology();
  wire::Setup setup;
  setup.set_job_path(source.path);
  setup.set_job_text(source.text);
  for (const std::string& patch : source.patches) setup.add_patches(patch);
  for (const std::string& finding : source.findings) setup.add_findings(finding);
  setup.set_is_written_out(source.is_written_out);
  if (source.steps) setup.set_steps(*source.steps);
  if (source.batch) setup.set_batch(*source.batch);
  if (source.workspace) setup.set_workspace(*source.workspace);
  for (const std::string& plugin : options_.plugins) setup.add_plugins(plugin);
  setup.set_task(static_cast<int>(plan_->task()));
  setup.set_workers(topology.workers);
  setup.set_separate_servers(topology.separate_servers);
  setup.set_batch_shards(topology.batch_shards);
  setup.set_worker_groups(topology.worker_groups);
  setup.set_server_groups(topology.server_groups);
  setup.set_narrow_weights(topology.narrow_weights);
  setup.set_product_type(static_cast<int>(topology.product_type));
  for (const Member& member : members_) *setup.add_addresses() = member.address.value();

  const Seat& seat = hosts_.seats()[process];
  const bool works = process < topology.workers;
  setup.set_threads(members_[process].threads);
  setup.set_turn(seat.turn);
  setup.set_device(ProcessDevice(plan_->job(), seat.devices ? seat.devices : options_.device, works,
                                 topology.workers));
  std::optional<Precision> precision = ChoosePrecision(plan_->job(), options_);
  // A server multiplies as a worker would, so that the bits do not depend on who updates.
  const bool lacks_it = precision == Precision::kFp16 && setup.device().starts_with("cpu");
  if (!works && (lacks_it || !UpdateHasProducts(*plan_))) precision = Precision::kFp32;
  if (precision) setup.set_precision(static_cast<int>(*precision));
  return setup;
}

void Cluster::CompareData(int process) {
  for (const auto& entry : ready(process).data_fingerprints()) {
    const auto& first = data_.try_emplace(entry.first, entry.second, Name(process)).first->second;
    if (first.first == entry.second) continue;
    OnError(process, BadInput("the {} data differs from what {} read at the start; give every "
                              "host the same files, and leave them as they are",
                              Phase_Name(static_cast<Phase>(entry.first)), first.second));
  }
}

void Cluster::Halt() {
  endpoint_.value().OpenGeneration(endpoint_.value().generation() + 1);
  since_message_ = {};
  for (const int process : All()) {
    Member& member = members_[process];
    member.committed.reset();
    member.ready.reset();
    if (member.address || (ending_ && member.begun)) {
      Order({process}, OrderOf(wire::Order::kHalt));
    } else {
      member.begun = false;  // It has failed, and must hear nothing of the new generation.
    }
  }
}

Range Cluster::CommonSteps(const std::vector<int>& holders) {
  Range steps{0, std::numeric_limits<int64_t>::max()};
  for (const int holder : holders) {
    const Member& member = members_[holder];
    while (member.begun && !member.committed) Poll();
    if (!member.committed) return {};
    steps.first = std::max(steps.first, member.committed->first());
    steps.end = std::min(steps.end, member.committed->end());
  }
  return steps;
}

Range Cluster::CommittedSteps(const std::vector<int>& holders) {
  const auto is_there = [&](int holder) { return members_[holder].address.has_value(); };
  return std::ranges::all_of(holders, is_there) ? CommonSteps(holders) : Range{};
}

// It takes the first copy of the state whose holders all answer, as another's may be blocked.
Cluster::Holdings Cluster::HaltForGood() {
  ending_ = true;
  Halt();
  const auto has_answered = [&](int holder) { return members_[holder].committed.has_value(); };
  const auto is_lost = [&](int holder) { return !members_[holder].begun && !has_answered(holder); };
  for (auto copies = plan_->exchange().supervision().copies; !copies.empty();) {
    const auto whole = std::ranges::find_if(copies, [&](const std::vector<int>& holders) {
      return std::ranges::all_of(holders, has_answered) || std::ranges::any_of(holders, is_lost);
    });
    if (whole == copies.end()) {
      Poll();
      continue;
    }
    if (std::ranges::none_of(*whole, is_lost)) {
      if (const Range steps = CommonSteps(*whole); steps.size() > 0) return {steps, *whole};
    }
    copies.erase(whole);
  }
  return {};
}

std::vector<int> Cluster::All() const { return Numbers(0, static_cast<int>(members_.size())); }

bool Cluster::KeepsSnapshots(int process) const {
  const Member& member = members_.at(process);
  return member.begun && (!member.committed || member.committed->end() > 0);
}

std::vector<std::string> Cluster::WorkerDevices() const {
  std::vector<std::string> devices;
  for (const int worker : plan_->ActiveWorkers()) {
    const std::string& device = ready(worker).device();
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
  }
  return devices;
}

Precision Cluster::WorkerPrecision() const {
  int32_t precision = 0;
  for (const int worker : plan_->ActiveWorkers()) {
    precision = std::max(precision, ready(worker).precision());
  }
  return static_cast<Precision>(precision);
}

std::vector<ProcessRecord> Cluster::Processes() const {
  const int workers = plan_->topology().workers;
  std::vector<ProcessRecord> records = {{"driver", 0, hosts_.HostName(0), getpid()}};
  for (const int process : All()) {
    const bool works = process < workers;
    records.push_back({works ? "worker" : "server", works ? process : process - workers,
                       hosts_.seats()[process].host_name, hosts_.seats()[process].pid});
  }
  return records;
}

// All must have begun before any trains, or a message might find its reader unprepared.
void Cluster::Begin(int64_t step, const std::filesystem::path& log_dir) {
  Order(All(), OrderOf(wire::Order::kBegin, step), log_dir);
  for (Member& member : members_) {
    member.begun = true;
    member.committed.reset();
  }
  for (size_t begun = 0; begun < members_.size();) {
    if (const std::optional<Message> message = Poll()) begun += message->header.has_done() ? 1 : 0;
  }
}

void Cluster::Order(const std::vector<int>& processes, wire::Order order,
                    const std::filesystem::path& log_dir) {
  const int workers = plan_->topology().workers;
  wire::Header header;
  *header.mutable_order() = std::move(order);
  for (const int process : processes) {
    if (!log_dir.empty()) {
      header.mutable_order()->set_log_path(
          log_dir / (process < workers ? fmt::format("worker{}.log", process)
                                       : fmt::format("server{}.log", process - workers)));
    }
    Send(process, header);
  }
  since_message_ = {};
}

std::map<int, wire::Done> Cluster::Run(wire::Order::Kind kind, int64_t step) {
  return Run(plan_->ActiveWorkers(), OrderOf(kind, step));
}

std::map<int, wire::Done> Cluster::Run(const std::vector<int>& processes, const wire::Order& order,
                                       const Listener& other) {
  Order(processes, order);
  std::map<int, wire::Done> answers;
  while (answers.size() < processes.size()) {
    StopSignals::ThrowIfReceived();
    const std::optional<Message> message = Poll();
    if (message && message->header.has_done()) {
      answers[message->header.sender()] = message->header.done();
    } else if (message && other) {
      other(*message);
    }
  }
  return answers;
}

// The work is done, so a process or a host that is struck now is no loss.
void Cluster::Exit() {
  constexpr double kPatienceSeconds = 30;
  Order(All(), OrderOf(wire::Order::kExit));
  std::vector<int> left = All();
  for (const Stopwatch watch; !left.empty() && watch.seconds() < kPatienceSeconds;) {
    const std::optional<Hosts::Event> event = hosts_.Poll();
    if (!event) Sleep(0.001);
    std::erase_if(left, [&](int process) { return hosts_.seats()[process].lost; });
    if (!event || event->kind != Hosts::Event::Kind::kEnded) continue;
    std::erase(left, event->subject);
    if (!event->ended.clean() && !event->ended.killed()) {
      throw RunFailed("at the end, {} {}", Name(event->subject), event->ended.how());
    }
  }
  hosts_.MarkSuccess();
}

}  // namespace lionet
