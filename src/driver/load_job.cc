#include "driver/load_job.h"

#include "base/plugins.h"

namespace lionet {

Job LoadJob(const RunOptions& options, Task /*task*/) {
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  JobSource source = ReadJobFile(options.job);
  source.patches = options.set;
  source.steps = options.steps;
  source.batch = options.batch;
  source.workspace = options.workspace;
  return Job(std::move(source));
}

}  // namespace lionet
