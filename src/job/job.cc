#include "job/job.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "job/parse/document.h"
#include "job/parse/includes.h"
#include "job/parse/text_format.h"
#include "job/phases.h"
#include "job/singa/upgrade.h"
#include "job/validate.h"

namespace lionet {

namespace {

Bindings TakeConstants(std::vector<std::string>& patches) {
  Bindings constants;
  for (std::string& patch : patches) patch = ExpandPatch({"--set", false}, patch, constants);
  return constants;
}

}  // namespace

struct Job::Parsed {
  explicit Parsed(JobSource from)
      : source(std::move(from)),
        patches(source.patches),
        document(source.path, source.text, TakeConstants(patches)) {}

  JobSource source;
  std::vector<std::string> patches;  // Without their `let`s, which the file needs first.
  Document document;
};

JobSource ReadJobFile(const std::string& path) {
  JobSource source;
  source.path = path;
  source.text = SpliceIncludes(path, ReadTextFile(path, "job file"));
  return source;
}

Job::Job(JobSource source) : parsed_(std::make_unique<Parsed>(std::move(source))) {
  const JobSource& given = parsed_->source;
  Document& document = parsed_->document;
  for (const std::string& patch : parsed_->patches) document.Patch("--set", patch);
  singa::CheckBeforeUpgrade(*this);
  document.Upgrade();
  for (const std::string& finding : given.findings) document.AddFinding(finding);
  if (given.steps) document.Patch("--steps", fmt::format("train_steps: {}", *given.steps));
  if (given.batch) document.SetBatch("--batch", *given.batch);
  if (given.workspace) {
    if (given.workspace->empty()) throw BadInput("--workspace: the folder's name is empty");
    JobProto patch;
    patch.mutable_cluster()->set_workspace(*given.workspace);
    std::string text;
    google::protobuf::TextFormat::PrintToString(patch, &text);
    document.Patch("--workspace", text);
  }
  document.Finish();
  Validate(*this);
}

Job::Job(Job&& other) noexcept = default;
Job::~Job() = default;

const JobProto& Job::proto() const { return parsed_->document.proto(); }

const JobSource& Job::source() const { return parsed_->source; }

std::string Job::Where(const google::protobuf::Message& message, const std::string& field,
                       int index) const {
  return source().is_written_out ? source().path : parsed_->document.Where(message, field, index);
}

std::filesystem::path Job::ResolveInput(const std::string& path) const {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored)) return path;
  auto beside = std::filesystem::path(source().path).parent_path() / path;
  if (std::filesystem::exists(beside, ignored)) return beside;
  return path;
}

std::filesystem::path Job::workspace() const {
  if (!proto().cluster().workspace().empty()) return proto().cluster().workspace();
  std::string name = proto().name();
  if (name.empty()) name = std::filesystem::path(source().path).stem().string();
  if (name.empty()) name = "job";
  // A name is one visible folder here, whatever it holds: never "..", ".git" or "/etc".
  if (name.front() == '.') name.front() = '_';
  for (char& letter : name) {
    if (letter == '/' || static_cast<unsigned char>(letter) < ' ') letter = '_';
  }
  return std::filesystem::path(".") / name;
}

std::vector<const LayerProto*> Job::Layers(Phase phase) const {
  std::vector<const LayerProto*> layers;
  for (const LayerProto& layer : proto().neuralnet().layer()) {
    if (InPhase(layer, phase)) layers.push_back(&layer);
  }
  return layers;
}

void Job::RefuseUnlessAllowed(Allowance allowance, const std::string& mistake) const {
  if (std::ranges::count(proto().allow(), allowance) > 0) return;
  throw BadInput("{}. If it is meant, add `allow: {}` to the job", mistake,
                 Allowance_Name(allowance));
}

}  // namespace lionet
