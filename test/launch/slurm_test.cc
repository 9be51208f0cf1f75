// What Slurm says of an allocation, and the srun that is made of it.
#include "launch/slurm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "launch/launchers.h"
#include "support/errors.h"

namespace lionet {
namespace {

using testing::Contains;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

TEST(Slurm, CountsTasksByNode) {
  EXPECT_EQ(ParseSlurmCounts("2(x3),1"), (std::vector{2, 2, 2, 1}));
  EXPECT_BAD_INPUT(ParseSlurmCounts("two"), "SLURM_TASKS_PER_NODE");
}

TEST(Slurm, CountsTheJobsOwnResourcesByNode) {
  const std::map<std::string, Gres> expected = {
      {"a[1-2,5]", {{"gpu", 2}}}, {"b", {{"gpu", 3}, {"nic", 1}}}, {"c", {}}};
  EXPECT_EQ(ParseSlurmGres(
                {"JobId=70 ArrayJobId=7 ArrayTaskId=0 JobName=x",
                 "     Nodes=d CPU_IDs=0 Mem=100 GRES=gpu:1(IDX:0)",
                 "JobId=7 ArrayJobId=7 ArrayTaskId=1 JobName=x", "   NumNodes=5 NumCPUs=8",
                 "   JOB_GRES=gpu:9", "     Nodes=a[1-2,5] CPU_IDs=0-1 Mem=200 GRES=gpu:2(IDX:0,3)",
                 ("     Nodes=b CPU_IDs=0 Mem=100 GRES=gpu:a100:2(IDX:0-1),"
                  "gpu:1g.5gb:1(IDX:4),nic:1(IDX:0),bandwidth(CNT:100)"),
                 "     Nodes=c CPU_IDs=0 Mem=100 GRES="},
                "7"),
            expected);
}

std::vector<int> SlotsAfterMoving(const std::vector<int>& slots, const std::vector<int>& gpus) {
  std::vector<Host> hosts(slots.size());
  for (size_t i = 0; i < hosts.size(); ++i) {
    hosts[i] = {.slots = slots[i], .gres = {{"gpu", gpus[i]}}};
  }
  MoveSlotsToGpus(hosts);
  std::vector<int> moved(hosts.size());
  std::ranges::transform(hosts, moved.begin(), &Host::slots);
  return moved;
}

TEST(Slurm, MovesSlotsOnlyWhereFewerThenShareAGpu) {
  EXPECT_EQ(SlotsAfterMoving({2, 2}, {3, 1}), (std::vector{3, 1}));
  EXPECT_EQ(SlotsAfterMoving({5, 1, 1}, {2, 2, 3}), (std::vector{2, 2, 3}));
  EXPECT_EQ(SlotsAfterMoving({6, 6}, {4, 2}), (std::vector{8, 4}));
  EXPECT_EQ(SlotsAfterMoving({1, 1}, {4, 2}), (std::vector{1, 1}));
  EXPECT_EQ(SlotsAfterMoving({2, 2}, {1, 1}), (std::vector{2, 2}));
  EXPECT_EQ(SlotsAfterMoving({3, 1}, {0, 0}), (std::vector{3, 1}));
}

TEST(Slurm, GivesTheAgentTheWholeNode) {
  const std::vector<const char*> shares = {
      "SLURM_GPUS",         "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_TRES_PER_TASK",
      "SLURM_CPUS_PER_GPU", "SRUN_CPUS_PER_TASK",  "SLURM_MEM_PER_CPU"};
  for (const char* name : shares) setenv(name, "1", 1);
  const Host host = {.name = "b", .gres = {{"gpu", 3}, {"nic", 1}}};
  const std::vector<std::string> srun = OnHost(Launcher::kSlurm, host, {"lionet", "join"});
  for (const char* name : shares) {
    EXPECT_THAT(srun, Contains(std::string("--unset=") + name));
    unsetenv(name);
  }
  EXPECT_THAT(srun, IsSupersetOf({"srun", "--ntasks=1", "--nodelist=b", "--whole", "--mem=0",
                                  "--export=ALL", "--gpus=3", "--gres=nic:1"}));
  EXPECT_EQ(srun.back(), "join");
  EXPECT_THAT(OnHost(Launcher::kSlurm, {.name = "b"}, {"lionet"}),
              Not(Contains(StartsWith("--g"))));
}

TEST(Launch, IsNamedAfterTheProgramThatEnvRuns) {
  Launch launch({"env", "--unset=A", "B=1", "false"}, "");
  while (!launch.Ending()) usleep(1000);
  EXPECT_EQ(launch.Ending(), "false exited with status 1");
}

}  // namespace
}  // namespace lionet
