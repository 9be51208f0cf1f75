#include "driver/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "driver/plan.h"
#include "job/site.h"

namespace lionet {

Cluster::SocketFolder::SocketFolder() {
  // Not under $TMPDIR, which may be too long: a socket's path has at most 107 characters.
  std::string pattern = "/tmp/lionet-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw RunFailed("cannot make a folder in /tmp for the sockets: {}", std::strerror(errno));
  }
  path_ = pattern;
}

Cluster::SocketFolder::~SocketFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Cluster::SocketFolder::Address(int process) const {
  return "ipc://" + (path_ / (process == kDriver ? "driver" : std::to_string(process))).string();
}

Cluster::Cluster(const Model& model, const RunOptions& options)
    : model_(model), mailbox_(kDriver, folder_.Address(kDriver)) {
  const Topology& topology = model.topology();
  wire::Header header;
  wire::Setup& setup = *header.mutable_control()->mutable_setup() = CommonSetup(options);
  std::vector<std::string> devices;
  for (int process = 0; process < topology.processes(); ++process) {
    devices.push_back(ProcessDevice(model.job(), options, topology, process));
    pids_.push_back(
        children_.Spawn({options.program.value_or(InstalledProgram()), "process", "--number",
                         std::to_string(process), "--parent", std::to_string(getpid()), "--address",
                         folder_.Address(process), "--driver", folder_.Address(kDriver)}));
    setup.add_addresses();
  }
  for (int joined = 0; joined < topology.processes(); ++joined) {
    const wire::Header hello = Await().header;
    setup.set_addresses(hello.sender(), hello.control().hello().address());
    mailbox_.Connect(hello.sender(), hello.control().hello().address());
  }
  for (int process = 0; process < topology.processes(); ++process) {
    setup.set_device(devices[process]);
    setup.set_threads(process < topology.workers ? WorkerThreads(options, model) : 1);
    mailbox_.Send(process, header);
  }
  ready_.resize(topology.processes());
  for (int prepared = 0; prepared < topology.processes(); ++prepared) {
    const wire::Header ready = Await().header;
    ready_.at(ready.sender()) = ready.control().ready();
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
  setup.set_cache_folder(ReadSiteSettings().cache_folder);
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
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const int workers = model_.topology().workers;
  std::vector<ProcessRecord> records = {{"driver", 0, host.data(), getpid()}};
  for (int process = 0; process < std::ssize(pids_); ++process) {
    const bool works = process < workers;
    records.push_back({works ? "worker" : "server", works ? process : process - workers,
                       host.data(), pids_[process]});
  }
  return records;
}

void Cluster::Begin(int64_t step, const std::filesystem::path& log_dir) {
  const std::vector<ProcessRecord> records = Processes();
  for (int process = 0; process < std::ssize(pids_); ++process) {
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
  for (int process = 0; process < std::ssize(pids_); ++process) Order(process, kind, 0);
}

std::string Cluster::Describe(const Children::Ending& ending) const {
  return fmt::format("{} (pid {}) {}",
                     ProcessName(model_.topology(), static_cast<int>(ending.child)),
                     pids_[ending.child], ending.how);
}

std::optional<Letter> Cluster::Poll() {
  if (StopSignals::Insistent()) throw Interrupted(SIGINT);
  if (const auto ending = children_.Reap()) throw RunFailed("{}", Describe(*ending));
  std::optional<Letter> letter = mailbox_.Receive(std::chrono::milliseconds(100));
  if (letter && letter->header.control().has_failure()) {
    const wire::Failure& failure = letter->header.control().failure();
    // Bad input is the same for all, and its message says where it is.
    if (failure.kind() == static_cast<int>(Error::Kind::kBadInput)) {
      throw BadInput("{}", failure.message());
    }
    throw RunFailed("{}: {}", ProcessName(model_.topology(), letter->header.sender()),
                    failure.message());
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
  for (const Stopwatch watch; !children_.AllEnded() && watch.seconds() < kPatienceSeconds;) {
    const auto ending = children_.Reap();
    if (!ending) usleep(1000);
    if (ending && !ending->clean) throw RunFailed("at the end, {}", Describe(*ending));
  }
}

}  // namespace lionet
