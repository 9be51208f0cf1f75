#include "driver/workspace_setup.h"

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "launch/console.h"

namespace lionet {

void RefuseToOverwrite(const Workspace& workspace) {
  const std::vector<int64_t> steps = workspace.CheckpointSteps();
  if (steps.empty()) return;
  throw BadInput(
      "the workspace {} holds a checkpoint of step {}; give --resume to go on from it, --overwrite "
      "to start again, or another --workspace",
      workspace.root().string(), steps.back());
}

// Only now, with the job, the data and the devices known to be sound, is anything removed.
void PrepareWorkspace(Workspace& workspace, const Job& /*job*/, const RunOptions& options,
                      int64_t step) {
  if (options.overwrite) workspace.Clear();
  StartLog(workspace.LogDir() / "driver.log");
  if (const std::vector<int64_t> moved = workspace.RewindTo(step); !moved.empty()) {
    Say(fmt::format("Moved {} to {}", Counted(std::ssize(moved), "later checkpoint"),
                    workspace.SupersededDir().string()));
  }
}

}  // namespace lionet
