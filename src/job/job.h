// A job file, read, overridden and checked, that can say which line any of its fields came from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lionet/job.pb.h"

namespace lionet {

// All that a job is made from. The driver sends this to its processes, and each makes the same Job.
struct JobSource {
  std::string path;  // As the user gave it: for messages, and for inputs beside the job.
  std::string text;
  std::vector<std::string> patches;  // --set, in order
  std::optional<int> steps;          // --steps
  std::optional<int> batch;          // --batch: the batch size of the training phase's inputs
  std::optional<std::string> workspace;
  // Patches that Lionet wrote, with what the data and the checkpoint tell. They have no limit.
  std::vector<std::string> findings{};
  // Whether Lionet wrote `text`, so that its lines are not those of `path`.
  bool is_written_out = false;
};

// A JobSource with `path` and `text` filled in.
JobSource ReadJobFile(const std::string& path);

class Job {
 public:
  // Throws, with the file and line, on text that does not parse or a setting out of its range.
  // What only the layers can judge, such as shapes, is left to net/.
  explicit Job(JobSource source);
  Job(Job&& other) noexcept;
  ~Job();

  const JobProto& proto() const;
  const JobSource& source() const;

  // "lenet.conf:12", or "--set", for a message inside `proto()` or, if it is set, one of its
  // fields.
  std::string Where(const google::protobuf::Message& message, const std::string& field = "",
                    int index = 0) const;

  // Against the working directory or, if nothing is there, the job file's folder.
  std::filesystem::path ResolveInput(const std::string& path) const;

  // `cluster.workspace`, by default ./<job name>.
  std::filesystem::path workspace() const;

  // The layers that `include` and `exclude` leave in a phase, in file order.
  std::vector<const LayerProto*> Layers(Phase phase) const;

  // Throws `mistake`, with the setting that would permit it, unless the job has that setting.
  void RefuseUnlessAllowed(Allowance allowance, const std::string& mistake) const;

 private:
  struct Parsed;
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace lionet
