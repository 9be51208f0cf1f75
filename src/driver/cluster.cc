#include "driver/cluster.h"

#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "comm/network.h"
#include "driver/plan.h"

namespace lionet {
namespace {

// Where the key file goes. Only training has a workspace of its own, which other tasks leave alone
// unless they wait for hosts to join.
std::filesystem::path KeyFolder(const Model& model, const RunOptions& options) {
  if (model.task() != Task::kTrain && !options.join) return {};
  std::filesystem::create_directories(model.job().workspace());
  return model.job().workspace();
}

}  // namespace

Cluster::Cluster(const Model& model, const RunOptions& options)
    : model_(model),
      hosts_(options, model.topology().workers, model.topology().separate_servers,
             KeyFolder(model, options)),
      mailbox_(hosts_.TicketOf(kDriver)) {
  hosts_.Start(mailbox_.Listen(), model.job().proto().cluster().encrypt_tensors());
  SetUp(options);
  ready_.resize(model.topology().processes());
  for (size_t prepared = 0; prepared < ready_.size(); ++prepared) {
    const wire::Header ready = Await().header;
    ready_.at(ready.sender()) = ready.control().ready();
  }
}

void Cluster::SetUp(const RunOptions& options) {
  const std::vector<Seat>& seats = hosts_.seats();
  wire::Header header;
  wire::Setup& setup = *header.mutable_control()->mutable_setup() = CommonSetup(options);
  while (setup.addresses_size() < std::ssize(seats)) setup.add_addresses();
  for (size_t joined = 0; joined < seats.size(); ++joined) {
    const wire::Header hello = Await().header;
    *setup.mutable_addresses(hello.sender()) = hello.control().hello().address();
    mailbox_.Connect(hello.sender(), hello.control().hello().address());
  }
  std::map<int, int> busy;  // By host.
  for (const int worker : model_.ActiveWorkers()) ++busy[seats[worker].host];
  for (int process = 0; process < std::ssize(seats); ++process) {
    const Seat& seat = seats[process];
    const bool works = process < model_.topology().workers;
    threads_.push_back(works ? WorkerThreads(options, std::max(1, busy[seat.host]), seat.cores)
                             : 1);
    setup.set_threads(threads_.back());
    setup.set_turn(seat.turn);
    setup.set_device(ProcessDevice(model_.job(), seat.devices ? seat.devices : options.device,
                                   works, seat.turn));
    mailbox_.Send(process, header);
  }
}

wire::Setup Cluster::CommonSetup(const RunOptions& options) const {
  const JobSource& source = model_.job().source();
  wire::Setup setup;
  setup.set_job_path(source.path);
  setup.set_job_text(source.text);
  for (const std::string& patch : source.patches) setup.add_patches(patch);
  if (source.steps) setup.set_steps(*source.steps);
  if (source.batch) setup.set_batch(*source.batch);
  if (source.workspace) setup.set_workspace(*source.workspace);
  for (const std::string& plugin : options.plugins) setup.add_plugins(plugin);
  setup.set_task(static_cast<int>(model_.task()));
  setup.set_workers(model_.topology().workers);
  setup.set_separate_servers(model_.topology().separate_servers);
  setup.set_batch_shards(model_.topology().batch_shards);
  setup.set_worker_groups(model_.topology().worker_groups);
  setup.set_server_groups(model_.topology().server_groups);
  setup.set_precision(static_cast<int>(ChoosePrecision(options)));
  return setup;
}

std::vector<std::string> Cluster::WorkerDevices() const {
  std::vector<std::string> devices;
  for (const int worker : model_.ActiveWorkers()) {
    const std::string& device = ready_[worker].device();
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
  }
  return devices;
}

std::vector<ProcessRecord> Cluster::Processes() const {
  const int workers = model_.topology().workers;
  std::vector<ProcessRecord> records = {{"driver", 0, HostName(), getpid()}};
  for (int process = 0; process < std::ssize(hosts_.seats()); ++process) {
    const bool works = process < workers;
    records.push_back({works ? "worker" : "server", works ? process : process - workers,
                       hosts_.seats()[process].host_name, hosts_.seats()[process].pid});
  }
  return records;
}

void Cluster::Begin(int64_t step, const std::filesystem::path& log_dir) {
  const std::vector<ProcessRecord> records = Processes();
  for (int process = 0; process < std::ssize(hosts_.seats()); ++process) {
    const ProcessRecord& record = records[process + 1];
    const std::string name = fmt::format("{}{}.log", record.role, record.rank);
    Order(process, wire::Order::kBegin, step, log_dir.empty() ? "" : log_dir / name);
  }
}

void Cluster::Order(int process, wire::Order::Kind kind, int64_t step,
                    const std::string& log_path) {
  wire::Header header;
  header.mutable_order()->set_kind(kind);
  header.mutable_order()->set_step(step);
  header.mutable_order()->set_log_path(log_path);
  mailbox_.Send(process, header);
}

void Cluster::OrderWorkers(wire::Order::Kind kind, int64_t step) {
  for (const int worker : model_.ActiveWorkers()) Order(worker, kind, step);
}

void Cluster::OrderAll(wire::Order::Kind kind) {
  for (int process = 0; process < std::ssize(hosts_.seats()); ++process) Order(process, kind, 0);
}

std::string Cluster::Name(int process) const {
  const std::string name = ProcessName(model_.topology(), process);
  return hosts_.IsOneHost() ? name : name + " on host " + hosts_.seats().at(process).host_name;
}

std::string Cluster::Describe(const Children::Ending& ending) const {
  return fmt::format("{} (pid {}) {}", Name(static_cast<int>(ending.child)),
                     hosts_.seats()[ending.child].pid, ending.how);
}

std::optional<Letter> Cluster::Poll() {
  if (StopSignals::Insistent()) throw Interrupted(SIGINT);
  if (const auto ending = hosts_.Reap()) throw RunFailed("{}", Describe(*ending));
  std::optional<Letter> letter = mailbox_.Receive(std::chrono::milliseconds(100));
  if (letter && letter->header.control().has_failure()) {
    const wire::Failure& failure = letter->header.control().failure();
    const auto kind = static_cast<Error::Kind>(failure.kind());
    // On one host, bad input is the same for all, and its message says where it is.
    if (kind == Error::Kind::kBadInput && hosts_.IsOneHost()) throw Error(kind, failure.message());
    throw Error(kind, fmt::format("{}: {}", Name(letter->header.sender()), failure.message()));
  }
  return letter;
}

Letter Cluster::Await() {
  for (;;) {
    if (StopSignals::Received() != 0) throw Interrupted(StopSignals::Received());
    if (std::optional<Letter> letter = Poll()) return *letter;
  }
}

std::map<int, wire::Done> Cluster::Run(wire::Order::Kind kind, int64_t step,
                                       const std::function<void(const Letter&)>& other) {
  OrderWorkers(kind, step);
  std::map<int, wire::Done> answers;
  while (answers.size() < model_.ActiveWorkers().size()) {
    const Letter letter = Await();
    if (letter.header.has_done()) {
      answers[letter.header.sender()] = letter.header.done();
    } else if (other) {
      other(letter);
    }
  }
  return answers;
}

void Cluster::Exit() {
  constexpr double kPatienceSeconds = 30;
  OrderAll(wire::Order::kExit);
  for (const Stopwatch watch; !hosts_.AllEnded() && watch.seconds() < kPatienceSeconds;) {
    const auto ending = hosts_.Reap();
    if (!ending) usleep(1000);
    if (ending && !ending->clean) throw RunFailed("at the end, {}", Describe(*ending));
  }
  hosts_.MarkSuccess();
}

}  // namespace lionet
