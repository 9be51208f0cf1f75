#include "simulation/simulation.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "base/fail.h"
#include "driver/supervisor.h"
#include "launch/launchers.h"
#include "train/process.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// A job that has not ended after this much virtual time hangs.
constexpr double kHangSeconds = 300;

fs::path CopyOf(const fs::path& folder) { return folder.string() + ".at-death"; }

}  // namespace

std::string Name(Fault::Kind kind) {
  constexpr std::array<const char*, Fault::kKinds> kNames = {
      "kill", "freeze", "hang", "terminate", "resize", "delay", "loss", "break"};
  return kNames.at(static_cast<size_t>(kind));
}

class Simulation::SimulatedSpawner : public Spawner {
 public:
  explicit SimulatedSpawner(Simulation& simulation) : simulation_(simulation) {}
  ~SimulatedSpawner() override {
    for (const auto& [pid, process] : children_) simulation_.Kill(*process);
    simulation_.driver_takes_signals_ = false;
  }

  // It stands for many hosts.
  int Capacity() const override { return kMaxProcesses; }

  pid_t Spawn(const std::vector<std::string>& /*arguments*/, const wire::Ticket& ticket) override {
    Process& process = simulation_.NewProcess(ticket.number());
    simulation_.StartFiber(process, [&simulation = simulation_, &process, ticket] {
      int status = 0;
      try {
        status = ServeDriver(
            ticket, [&] { return std::exchange(process.next_ticket, {}); },
            std::bind_front(&Simulation::OpenMemoryTransport, &simulation), process.terminated);
      } catch (const Killed&) {
        return;
      }
      if (process.killed) return;
      simulation.Kill(process);
      process.ended.set_killed(false);
      process.ended.set_clean(status == 0);
      process.ended.set_how(fmt::format("exited with status {}", status));
    });
    const auto pid = static_cast<pid_t>(simulation_.processes_.size());
    children_[pid] = &process;
    return pid;
  }

  void Reseat(pid_t pid, const wire::Ticket& ticket) override {
    Process& process = *children_.at(pid);
    process.number = ticket.number();
    process.next_ticket = ticket;
    ++simulation_.survivals_;
  }

  std::optional<int> Room() const override { return simulation_.room_; }

  void Kill(pid_t pid) override { simulation_.Kill(*children_.at(pid)); }

  std::optional<Ending> Reap(double freeze_seconds) override {
    const double now = simulation_.Now();
    for (const auto& [pid, process] : children_) {
      if (process->frozen_at + freeze_seconds < now && now < process->still_until) Kill(pid);
      if (process->ended_at > now) continue;
      Ending ending{pid, process->ended};
      children_.erase(ending.pid);
      return ending;
    }
    return std::nullopt;
  }

 private:
  Simulation& simulation_;
  std::map<pid_t, Process*> children_;
};

// Some schedules end within one of the driver's polls, and others take seconds. In some the network
// is far faster than the processes, and in others far slower.
Simulation::Simulation(uint64_t seed, std::vector<Fault> faults, fs::path folder, bool hosts_apart)
    : dice_(seed),
      pace_(dice_.Scale(0.004, 8)),
      network_(fibers_, dice_, dice_.Scale(0.01, 8)),
      faults_(std::move(faults)),
      folder_(std::move(folder)),
      hosts_apart_(hosts_apart) {}

DriverEnding Simulation::Train(const RunOptions& options) {
  ending_ = {};
  room_.reset();
  driver_ = &NewProcess(kDriver);
  StartFiber(*driver_, [&] {
    try {
      const TrainResult result =
          lionet::Train(options, {std::make_unique<SimulatedSpawner>(*this),
                                  std::bind_front(&Simulation::OpenMemoryTransport, this)});
      if (!driver_->killed) ending_.result = result;
    } catch (...) {
      if (!driver_->killed) ending_.error = CurrentError().what();
    }
  });
  Scheduler* const before = std::exchange(Scheduler::Current(), this);
  fibers_.Run();
  Scheduler::Current() = before;
  if (driver_->killed) {
    fs::remove_all(folder_);
    fs::rename(CopyOf(folder_), folder_);
  }
  return ending_;
}

Simulation::Process& Simulation::NewProcess(int number) {
  Process& process = processes_.emplace_back();
  process.number = number;
  process.pace = dice_.Scale(pace_, 4);
  return process;
}

void Simulation::StartFiber(Process& process, std::function<void()> body) {
  process.fibers.push_back(fibers_.Start(std::move(body)));
  owners_[process.fibers.back()] = &process;
}

std::unique_ptr<Transport> Simulation::OpenMemoryTransport(const wire::Ticket& ticket) {
  if (ticket.number() == kDriver) driver_takes_signals_ = true;
  const auto wait = [this](double until) {
    Wait(until);
    Pass("receive");
  };
  // A process whose address names another host streams its state through the driver, and its
  // tensors go in frames.
  const int host = ticket.number() == kDriver ? 0
                   : hosts_apart_             ? ticket.number()
                                              : static_cast<int>(dice_.OneIn(3));
  return network_.Open(ticket.number(), host, {wait, [this] { return Pass("send"); }});
}

// It must not throw, as destructors call it.
void Simulation::Sleep(double seconds) {
  for (const double end = Now() + seconds; Now() < end;) Wait(end);
}

void Simulation::Detach(std::packaged_task<void()> work) {
  StartFiber(Self(), [this, task = std::make_shared<decltype(work)>(std::move(work))] {
    Sleep(dice_.Scale(50 * pace_, 8));
    if (!Self().killed) (*task)();
  });
}

void Simulation::AtFaultPoint(std::string_view place, int64_t /*step*/) {
  if (place == "write processes.json") ending_.had_assembled = true;
  Wait(Now());
  Pass(place.substr(0, place.find(' ')));
}

void Simulation::Wait(double until) {
  const Process& self = Self();
  fibers_.WaitUntil(std::max(until, Now() + dice_.UpTo(self.pace)));
  while (Now() < self.still_until) fibers_.WaitUntil(self.still_until);
  if (Now() < kHangSeconds || driver_->killed) return;
  KillDriver();
  ending_.error = "the job hangs";
}

Network::Mishap Simulation::Pass(std::string_view place) {
  if (Self().killed) throw Killed();
  ++passes_[std::string(place)];
  for (auto fault = faults_.begin(); fault != faults_.end(); ++fault) {
    if (fault->follows || fault->place != place || fault->passes-- > 0) continue;
    struck_.push_back(*fault);
    if (const auto next = faults_.erase(fault); next != faults_.end()) next->follows = false;
    const Network::Mishap mishap = Strike(Fault(struck_.back()));
    if (Self().killed) throw Killed();
    return mishap;
  }
  return Network::Mishap::kNone;
}

Network::Mishap Simulation::Strike(const Fault& fault) {
  Process& self = Self();
  const bool drives = &self == driver_;
  fmt::print(stderr, "[{:.4f} s] {}: process {}, at '{}'\n", Now(), Name(fault.kind), self.number,
             fault.place);
  switch (fault.kind) {
    case Fault::Kind::kKill:
      drives ? KillDriver() : Kill(self);
      break;
    case Fault::Kind::kFreeze:
      self.frozen_at = Now();
      self.still_until = Now() + dice_.Scale(8, 8);
      Wait(Now());
      self.frozen_at = HUGE_VAL;
      break;
    case Fault::Kind::kHang:
      self.still_until = Now() + (drives ? 10 : kHangSeconds);
      Wait(Now());
      break;
    case Fault::Kind::kTerminate:
      self.terminated = true;
      if (drives && driver_takes_signals_) ending_.was_terminated = std::raise(SIGTERM) == 0;
      break;
    case Fault::Kind::kResize:
      room_ = 1 + dice_.Below(5);
      break;
    case Fault::Kind::kDelay:
      return Network::Mishap::kDelay;
    case Fault::Kind::kLoss:
      return Network::Mishap::kLoss;
    case Fault::Kind::kBreak:
      return Network::Mishap::kBreak;
  }
  return Network::Mishap::kNone;
}

// The parent learns of it a little later, so messages and the news of the death race each other.
void Simulation::Kill(Process& process) {
  if (std::exchange(process.killed, true)) return;
  process.still_until = 0;
  process.ended.set_killed(true);
  process.ended.set_how("was killed");
  process.ended_at = Now() + dice_.Scale(0.05, 10);
  for (const int fiber : process.fibers) fibers_.WakeBy(fiber, Now());
}

// The driver tidies up as its stack unwinds, which a killed one could not. So the files are copied
// first, and Train puts them back.
void Simulation::KillDriver() {
  fs::copy(folder_, CopyOf(folder_), fs::copy_options::recursive);
  for (Process& process : processes_) Kill(process);
}

}  // namespace lionet
