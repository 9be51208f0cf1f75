// The limits of cgroups, read from a mock /proc and /sys, and those of the environment.
#include "base/cores.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <string>
#include <thread>

#include "support/files.h"

namespace lionet {
namespace {

constexpr uint64_t kNone = CgroupLimits().cores;

class Cgroups : public testing::Test {
 protected:
  void Mount(const std::string& top, const std::string& point, const std::string& type) {
    mounts_ += "36 27 0:32 " + top + " " + point + " rw,relatime shared:9 - " + type + "\n";
    root_.Write("proc/self/mountinfo", mounts_);
  }
  void Enter(const std::string& cgroups) { root_.Write("proc/self/cgroup", cgroups + "\n"); }
  void Set(const std::string& file, const std::string& value) {
    root_.Write("sys/fs/cgroup/" + file, value + "\n");
  }
  uint64_t Cores() const { return ReadCgroupLimits(root_.path()).cores; }
  uint64_t Memory() const { return ReadCgroupLimits(root_.path()).memory_bytes; }

 private:
  TempDir root_;
  std::string mounts_ = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
};

TEST_F(Cgroups, SetNoLimitWhereThereAreNone) {
  EXPECT_EQ(Cores(), kNone);
  Mount("/", "/sys/fs/cgroup", "cgroup2 cgroup2 rw");
  Enter("0::/");
  Set("cpu.max", "max 100000");
  Set("cpuset.cpus", "");
  Set("memory.max", "max");
  EXPECT_EQ(Cores(), kNone);
  EXPECT_EQ(Memory(), kNone);
}

TEST_F(Cgroups, OfAContainerAreAtTheTop) {
  Mount("/", "/sys/fs/cgroup", "cgroup2 cgroup2 rw,nsdelegate");
  Enter("0::/");
  Set("memory.max", "8589934592");
  EXPECT_EQ(Memory(), uint64_t{8} << 30);
  Set("memory.high", "4096");
  EXPECT_EQ(Memory(), 4096);
  Set("cpuset.cpus.effective", "0-3,8,10-11");
  EXPECT_EQ(Cores(), 7);
  Set("cpu.max", "125000 50000");
  EXPECT_EQ(Cores(), 3);
  Set("cpu.max", "1000 100000");
  EXPECT_EQ(Cores(), 1);
}

TEST_F(Cgroups, TakeTheTightestAncestorAndNoSibling) {
  Mount("/", "/sys/fs/cgroup", "cgroup2 cgroup2 rw");
  Enter("0::/slurm/job:7/step");
  Set("slurm/cpu.max", "200000 100000");
  Set("slurm/memory.max", "9000");
  Set("slurm/job:7/memory.max", "5000");
  Set("slurm/job:7/step/cpu.max", "600000 100000");
  Set("slurm/job:7/step/memory.max", "max");
  Set("slurm/job:8/memory.max", "1000");
  EXPECT_EQ(Cores(), 2);
  EXPECT_EQ(Memory(), 5000);
}

TEST_F(Cgroups, OfVersion1HaveATreeForEachController) {
  Mount("/", "/sys/fs/cgroup/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct");
  Mount("/", "/sys/fs/cgroup/cpuset", "cgroup cgroup rw,cpuset");
  Mount("/", "/sys/fs/cgroup/memory", "cgroup cgroup rw,memory");
  Mount("/", "/sys/fs/cgroup/unified", "cgroup2 cgroup2 rw");
  Enter("4:memory:/a/b\n3:cpuset:/c\n2:cpuacct,cpu:/d/e\n0::/");
  Set("memory/a/b/memory.limit_in_bytes", "9223372036854771712");
  Set("memory/a/memory.limit_in_bytes", "8192");
  Set("memory/c/memory.limit_in_bytes", "4096");
  EXPECT_EQ(Memory(), 8192);
  Set("cpuset/c/cpuset.cpus", "4-9");
  Set("cpu,cpuacct/d/e/cpu.cfs_quota_us", "-1");
  Set("cpu,cpuacct/d/e/cpu.cfs_period_us", "100000");
  EXPECT_EQ(Cores(), 6);
  Set("cpu,cpuacct/d/cpu.cfs_quota_us", "400000");
  Set("cpu,cpuacct/d/cpu.cfs_period_us", "100000");
  EXPECT_EQ(Cores(), 4);
}

TEST_F(Cgroups, AreFoundBelowAMountOfPartOfTheTree) {
  Mount("/pod/a\\134x2db", "/sys/fs/cgroup/my\\040memory", "cgroup cgroup rw,memory");
  Mount("/other", "/sys/fs/cgroup/other", "cgroup cgroup rw,memory");
  Enter("4:memory:/pod/a\\x2db/inner");
  Set("other/memory.limit_in_bytes", "1000");
  Set("my memory/inner/memory.limit_in_bytes", "7000");
  EXPECT_EQ(Memory(), 7000);
  Set("my memory/memory.stat", "cache 10\nhierarchical_memory_limit 6000\nrss 20");
  EXPECT_EQ(Memory(), 6000);
}

TEST(Cores, FollowTheAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(UsableCores(), 1);
  }).join();
}

TEST(Threads, FollowOmpNumThreads) {
  const char* variable = "OMP_NUM_THREADS";
  const std::optional<int> before = RequestedThreads();
  for (const char* text : {"5", " 5 ", "5,2"}) {
    setenv(variable, text, 1);
    EXPECT_EQ(RequestedThreads(), 5) << text;
    EXPECT_EQ(UsableThreads(), 5) << text;
  }
  for (const char* text : {"", "0", "-2", "many"}) {
    setenv(variable, text, 1);
    EXPECT_EQ(RequestedThreads(), std::nullopt) << text;
    EXPECT_EQ(UsableThreads(), UsableCores()) << text;
  }
  unsetenv(variable);
  if (before) setenv(variable, std::to_string(*before).c_str(), 1);
}

}  // namespace
}  // namespace lionet
