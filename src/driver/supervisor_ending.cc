// How a Supervisor ends a job early: it saves the good steps, and finds the cause of a divergence.
#include <algorithm>

#include "base/fail.h"
#include "base/logging.h"
#include "driver/supervisor.h"

namespace lionet {

// Another process may fail meanwhile, most often of the same cause, so it takes several tries.
void Supervisor::GatherGoodSteps(int64_t at_most) {
  ending_ = true;
  for (int tries = plan_->topology().processes() + 2; tries > 0 && !trained_; --tries) {
    try {
      ReadWhatHasCome();
    } catch (const Error& error) {
      Log(error.what());
    }
    try {
      const auto [held, holders] = cluster_.HaltForGood();
      ForgetGeneration();
      const int64_t newest = std::min({held.end - 1, at_most, last_step()});
      const int64_t step = std::max(std::min(newest, outputs_.FirstMissingStep()), held.first);
      if (step > newest || step <= checkpointer_->newest_step()) return;
      now_->end_step = step;
      cluster_.Order(holders, OrderOf(wire::Order::kSaveAt, step));
      while (now_->snapshot_step < step && now_->snapshots.empty()) Attend();
      if (!now_->snapshots.empty()) {
        PrintLine(fmt::format("Warning: the output layers' rows are missing from step {} on",
                              outputs_.FirstMissingStep()));
        checkpointer_->Take(now_->snapshots.back(), {});
        checkpointer_->Write(Checkpointer::Kind::kLasting);
      }
      return WriteSnapshots();
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      Log(error.what());
    }
  }
}

void Supervisor::WriteSnapshots() {
  checkpointer_->WriteSnapshots([this] { Attend(); });
}

void Supervisor::SaveNewest() {
  const double patience_seconds =
      std::min<double>(kLastWriteSeconds, plan_->job().proto().cluster().recovery().wait_seconds());
  trained_ = true;
  checkpointer_->Write(Checkpointer::Kind::kLasting);
  checkpointer_->Finish([this] { Attend(); }, patience_seconds);
  DespiteTheDisk([&] { workspace_.Restore(); });  // If it acts, there is more to write.
  checkpointer_->Finish([this] { Attend(); }, patience_seconds);
}

// A job that fails before its first step leaves nothing that would stand in the way of the next.
void Supervisor::SaveGoodSteps(int64_t at_most) {
  bool unsaved = false;
  try {
    GatherGoodSteps(at_most);
    unsaved = !trained_ && checkpointer_->newest_step() > first_step_;
    unsaved ? SaveNewest() : checkpointer_->Finish([this] { Attend(); }, 0);
  } catch (const Error& error) {
    if (unsaved) PrintLine(fmt::format("Could not save the last steps: {}", error.what()));
  }
}

// The servers have committed nothing of that step, so it can be replayed as it was.
void Supervisor::Diagnose(const Divergence& divergence) {
  wire::Divergence news = divergence.news();
  try {
    if (!news.diagnosed()) {
      cluster_.Halt();
      cluster_.Assemble();
      cluster_.Begin(news.step());
      for (const auto& [worker, done] : cluster_.Run(wire::Order::kDiagnose, news.step())) {
        if (plan_->topology().GroupOf(worker) == news.group() && done.has_finding() &&
            (!news.has_finding() || done.finding().position() < news.finding().position())) {
          *news.mutable_finding() = done.finding();
        }
      }
    }
  } catch (const Error& error) {
    PrintLine(fmt::format("Could not replay step {}: {}", news.step(), error.what()));
  }
  if (plan_->scales_loss() && news.has_finding()) {
    PrintLine("In fp16 a number past 65504 is infinite; bf16 and fp32 reach 3e38");
  }
  throw Divergence(news);
}

}  // namespace lionet
