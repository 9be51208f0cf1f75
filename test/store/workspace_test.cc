#include "store/workspace.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <optional>

#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<int64_t>;

MetricsLine Line(const std::string& phase, int64_t step, double loss = 0.5) {
  return {phase, step, 64, {{"loss", loss}}};
}

std::string Text(const std::vector<MetricsLine>& lines) {
  std::string text;
  for (const MetricsLine& line : lines) text += ToJson(line) + '\n';
  return text;
}

TEST(MetricsLineTest, IsJsonInTheGivenOrder) {
  EXPECT_EQ(
      ToJson({"test", 3000, 10000, {{"loss", 0.25}, {"accuracy", 1}, {"odd", NAN}}}),
      R"({"phase":"test","step":3000,"samples":10000,"loss":0.25,"accuracy":1.0,"odd":null})");
}

TEST(WorkspaceTest, CreatesItsFolders) {
  const TempDir dir;
  const Workspace workspace(dir / "a b/run");
  EXPECT_EQ(workspace.CheckpointPath(7), dir / "a b/run/checkpoint/step7.safetensors");
  EXPECT_TRUE(fs::is_directory(dir / "a b/run/checkpoint"));
  EXPECT_TRUE(fs::is_directory(workspace.LogDir()));
  EXPECT_BAD_INPUT(Workspace(dir.Write("file", "")), "cannot create", "file", "--workspace");
}

TEST(WorkspaceTest, HasOneDriverAtATime) {
  const TempDir dir;
  std::optional<Workspace> first(dir.path());
  EXPECT_BAD_INPUT(Workspace{dir.path()}, "another `lionet train`", dir.path());
  first.reset();
  EXPECT_NO_THROW(Workspace{dir.path()});
}

TEST(WorkspaceTest, ListsStepsInOrderWithoutCreatingAnything) {
  const TempDir dir;
  EXPECT_EQ(CheckpointSteps(dir / "absent"), Steps{});
  EXPECT_FALSE(fs::exists(dir / "absent"));
  for (const std::string name :
       {"step100.safetensors", "step20.safetensors", "step0.safetensors", "step007.safetensors",
        "step-1.safetensors", "step5.safetensors.bak", "step6-worker0", "step", "best.safetensors",
        "step99999999999999999999.safetensors", "step8.safetensors/folder"}) {
    dir.Write("checkpoint/" + name, "");
  }
  EXPECT_EQ(CheckpointSteps(dir.path()), (Steps{0, 20, 100}));
}

TEST(WorkspaceTest, ClearRemovesOnlyLionetsFiles) {
  const TempDir dir;
  const std::vector<fs::path> ours = {"checkpoint/step1.safetensors",
                                      "checkpoint/superseded/step2.safetensors",
                                      "checkpoint/step3.safetensors.41.lionet-unfinished",
                                      "checkpoint/superseded/2/step2.safetensors",
                                      "checkpoint/superseded/2/best.safetensors",
                                      "checkpoint/superseded/2/.best",
                                      "metrics.jsonl",
                                      "processes.json",
                                      "log/worker0.log"};
  const std::vector<fs::path> theirs = {"job.conf",
                                        "checkpoint/best.safetensors",
                                        "checkpoint/step1-worker0",
                                        "log/notes.log",
                                        "log/server-setup.log",
                                        "log/worker0.log.txt",
                                        "checkpoint/superseded/best.safetensors"};
  for (const fs::path& name : ours) dir.Write(name, "");
  for (const fs::path& name : theirs) dir.Write(name, "");
  Workspace(dir.path()).Clear();
  for (const fs::path& name : ours) EXPECT_FALSE(fs::exists(dir / name)) << name;
  for (const fs::path& name : theirs) EXPECT_TRUE(fs::exists(dir / name)) << name;
}

TEST(WorkspaceTest, DropsLaterMetricsButNoLineOfAnothers) {
  const TempDir dir;
  const std::string theirs = "{\"epoch\": 30}\nnotes\n";
  dir.Write("metrics.jsonl", theirs);
  Workspace workspace(dir.path());
  for (const int64_t step : {10, 20, 30}) workspace.AppendMetrics(Line("train", step));
  workspace.DropMetricsAfter(10);
  EXPECT_EQ(FileContents(dir / "metrics.jsonl"), theirs + Text({Line("train", 10)}));
  workspace.Clear();
  EXPECT_EQ(FileContents(dir / "metrics.jsonl"), theirs);
}

TEST(WorkspaceTest, SettingAsideNeverReplaces) {
  const TempDir dir;
  Workspace workspace(dir.path());
  for (const std::string bytes : {"one", "two", "three"}) {
    workspace.SetAside({dir.Write(workspace.CheckpointPath(30), bytes)});
  }
  EXPECT_EQ(workspace.CheckpointSteps(), Steps{});
  EXPECT_EQ(FileContents(dir / "checkpoint/superseded/step30.safetensors"), "one");
  EXPECT_EQ(FileContents(dir / "checkpoint/superseded/2/step30.safetensors"), "two");
  EXPECT_EQ(FileContents(dir / "checkpoint/superseded/3/step30.safetensors"), "three");
}

TEST(WorkspaceTest, AMarkThatOutlivedItsFileHasNoOtherPruned) {
  const TempDir dir;
  dir.Write("checkpoint/.step10.timed", "");
  const Workspace workspace(dir.path());
  dir.Write(workspace.CheckpointPath(10), "the user's");
  MarkTimed(dir.path(), 20, true);
  dir.Write(workspace.CheckpointPath(20), "bytes");
  PruneTimed(dir.path(), 1);
  EXPECT_EQ(workspace.CheckpointSteps(), (Steps{10, 20}));
}

// A watched workspace, "run", with a line of metrics, a log and a best checkpoint.
class RestoreTest : public testing::Test {
 protected:
  RestoreTest() {
    dir_.Write("run/checkpoint/best.safetensors", "the best weights");
    dir_.Write("run/log/driver.log", "began\n");
    workspace_.Watch([this] { ++restorations_; });
    workspace_.AppendMetrics(Line("train", 10));
  }

  void ExpectToGoOnIn(const std::string& name) {
    workspace_.AppendMetrics(Line("train", 20));
    workspace_.Restore();
    EXPECT_EQ(restorations_, 1);
    EXPECT_EQ(workspace_.root(), dir_ / name);
    EXPECT_EQ(FileContents(workspace_.MetricsPath()), Text({Line("train", 10), Line("train", 20)}));
    EXPECT_EQ(FileContents(workspace_.BestCheckpointPath()), "the best weights");
    EXPECT_EQ(FileContents(workspace_.LogDir() / "driver.log"), "began\n");
    EXPECT_BAD_INPUT(Workspace{dir_ / name}, "another `lionet train`");
  }

  const TempDir& dir() const { return dir_; }

 private:
  TempDir dir_;
  Workspace workspace_{dir_ / "run"};
  int restorations_ = 0;
};

TEST_F(RestoreTest, AfterRemoval) {
  fs::remove_all(dir() / "run");
  ExpectToGoOnIn("run");
}

TEST_F(RestoreTest, AfterTheCheckpointFolderIsMoved) {
  fs::rename(dir() / "run/checkpoint", dir() / "elsewhere");
  ExpectToGoOnIn("run");
}

TEST_F(RestoreTest, InACopyOfItself) {
  fs::rename(dir() / "run", dir() / "old");
  fs::copy(dir() / "old", dir() / "run", fs::copy_options::recursive);
  ExpectToGoOnIn("run");
}

TEST_F(RestoreTest, BesideARunningJob) {
  fs::remove_all(dir() / "run");
  const Workspace other(dir() / "run");
  ExpectToGoOnIn("run-2");
  EXPECT_FALSE(fs::exists(other.MetricsPath()));
}

TEST_F(RestoreTest, BesideFinishedJobs) {
  fs::remove_all(dir() / "run");
  dir().Write("run/checkpoint/step5.safetensors", "another job's weights");
  dir().Write("run-2/metrics.jsonl", Text({Line("train", 3)}));
  ExpectToGoOnIn("run-3");
  EXPECT_FALSE(fs::exists(dir() / "run/metrics.jsonl"));
}

TEST(FileTest, AReplacedFileKeepsItsModeAndALinkStaysOne) {
  const TempDir dir;
  const fs::perms mode = fs::perms::owner_all | fs::perms::group_read;
  fs::permissions(dir.Write("store/file", "old"), mode);
  fs::create_symlink("store/file", dir / "link");
  ReplaceFile(dir / "link", {"new"});
  EXPECT_TRUE(fs::is_symlink(dir / "link"));
  EXPECT_EQ(FileContents(dir / "store/file"), "new");
  EXPECT_EQ(fs::status(dir / "store/file").permissions(), mode);
}

TEST(WorkspaceTest, ALastingCheckpointNeverBecomesOneToPrune) {
  const TempDir dir;
  const Workspace workspace(dir.path());
  dir.Write(workspace.CheckpointPath(10), "bytes");
  for (const int64_t step : {10, 20, 20, 30}) {
    MarkTimed(dir.path(), step, true);
    dir.Write(workspace.CheckpointPath(step), "bytes");
  }
  PruneTimed(dir.path(), 1);
  EXPECT_EQ(workspace.CheckpointSteps(), (Steps{10, 30}));
}

TEST(FileTest, APipeIsWrittenToAndNotReplaced) {
  const TempDir dir;
  const fs::path pipe = dir / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  ReplaceFile(pipe, {"one ", "two"});
  std::string text(7, ' ');
  EXPECT_EQ(read(reader, text.data(), text.size()), 7);
  close(reader);
  EXPECT_EQ(text, "one two");
  EXPECT_TRUE(fs::is_fifo(pipe));
}

TEST(WorkspaceTest, AReplayedStepAppearsOnce) {
  const TempDir dir;
  dir.Write("metrics.jsonl", Text({Line("test", 0), Line("train", 10), Line("test", 10)}));
  Workspace workspace(dir.path());
  workspace.AppendMetrics(Line("test", 10, 0.25));
  workspace.AppendMetrics(Line("train", 20));
  workspace.AppendMetrics(Line("train", 20, 0.125));
  EXPECT_EQ(
      FileContents(dir / "metrics.jsonl"),
      Text({Line("test", 0), Line("train", 10), Line("test", 10, 0.25), Line("train", 20, 0.125)}));
}

TEST(WorkspaceTest, MendsMetricsThatACrashCutShort) {
  const std::string text = Text({Line("train", 10), Line("train", 20)});
  for (const size_t lost : {1, 9}) {
    const TempDir dir;
    dir.Write("metrics.jsonl", text.substr(0, text.size() - lost));
    Workspace(dir.path()).AppendMetrics(Line("train", 30));
    EXPECT_EQ(FileContents(dir / "metrics.jsonl"),
              (lost == 1 ? text : Text({Line("train", 10)})) + Text({Line("train", 30)}));
  }
}

TEST(WorkspaceTest, ReplacesTheProcessList) {
  const TempDir dir;
  Workspace workspace(dir.path());
  workspace.WriteProcesses({{"driver", 0, "a", 1}, {"server", 0, "a", 2}});
  workspace.WriteProcesses({{"worker", 1, "b", 77}});
  std::string text = FileContents(dir / "processes.json");
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  EXPECT_EQ(text, R"([{"role":"worker","rank":1,"host":"b","pid":77}])");
}

}  // namespace
}  // namespace lionet
