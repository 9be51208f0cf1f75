#include "data/text/tokenizer.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "job/site.h"

namespace lionet {
namespace {

using nlohmann::json;

// With -c, Python would import from the working directory first. The modules come as one line.
constexpr const char* kLoader = R"(import sys
sys.path[:] = filter(None, sys.path)
import json, types
modules = json.loads(sys.stdin.buffer.readline())
try:
    import jinja2, tokenizers
    tokenizers.decoders.DecodeStream
    if [int(n) for n in jinja2.__version__.split(".")[:3]] < [3, 1, 6]: raise ImportError
except (ImportError, AttributeError):
    print(json.dumps({"missing": sys.executable}))
    sys.exit()
for name, source in modules:
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["documents"].main())";

// Jinja's sandbox could be escaped before 3.1.6.
constexpr const char* kInstall = R"(-m pip install tokenizers "jinja2>=3.1.6" --upgrade)";
constexpr const char* kOtherPython = "name another Python as `python` in lionet.conf";

// Returns the reason why it could not start, or 0.
int Spawn(const std::string& python, int socket, pid_t& pid) {
  std::vector<const char*> environment = {"PYTHONSAFEPATH=1", "PYTHONUTF8=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  const std::array<const char*, 4> arguments = {python.c_str(), "-c", kLoader, nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
  // The template's time limit is a signal, so none may stay blocked.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&pid, python.c_str(), &actions, &attributes,
                   const_cast<char**>(arguments.data()), const_cast<char**>(environment.data()));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

std::string Checked(const std::string& text) {
  if (IsUtf8(text)) return text;
  throw BadInput("'{}' is not UTF-8", text);
}

json RequestFor(const Corpus& corpus) {
  json files = json::array();
  for (const std::filesystem::path& file : corpus.files) {
    files.push_back(json::array({Checked(file.string()), HoldsRecords(file)}));
  }
  return {{"files", files},
          {"encoding", Checked(corpus.encoding)},
          {"train_on_prompts", corpus.train_on_prompts}};
}

Tokenizer::Prompt PromptFrom(const json& reply) {
  return {reply.at("ids"), reply.at("ends"), reply.at("context")};
}

}  // namespace

void Texts::ForEachBlock(const std::function<void(std::string_view)>& visit) const {
  constexpr uint64_t kBlockBytes = 1 << 20;
  for (uint64_t at = 0; at < lines.size(); at += kBlockBytes) {
    const auto block = lines.View(at, std::min(kBlockBytes, lines.size() - at));
    visit({reinterpret_cast<const char*>(block.data()), block.size()});
  }
}

bool HoldsRecords(const std::filesystem::path& path) {
  const std::string ending = UnzippedEnding(path);
  return ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
}

Tokenizer::Tokenizer(std::filesystem::path folder)
    : folder_(std::move(folder)), python_(ReadSiteSettings().python), socket_(nullptr, fclose) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw RunFailed("cannot make a socket: {}", std::strerror(errno));
  }
  socket_.reset(fdopen(ends[0], "r"));
  const int error = Spawn(python_, ends[1], pid_);
  close(ends[1]);
  if (error != 0) {
    throw BadInput(
        "the model's tokenizer needs Python, and {} cannot start: {}. Install it and run `python3 "
        "{}`, or {}.",
        python_, std::strerror(error), kInstall, kOtherPython);
  }
  Send(json::array(
      {json::array({"chat", kChatModule}), json::array({"documents", kDocumentsModule})}));
}

Tokenizer::~Tokenizer() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Tokenizer::Send(const json& message) { SendBytes(message.dump() + "\n"); }

void Tokenizer::SendBytes(std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t sent = send(fileno(socket_.get()), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;  // Receive tells why the process has ended.
    if (sent > 0) rest.remove_prefix(sent);
  }
}

json Tokenizer::Receive() {
  std::string line;
  for (int letter = 0; letter != '\n';) {
    letter = getc_unlocked(socket_.get());
    if (letter != EOF) {
      line.push_back(static_cast<char>(letter));
    } else if (feof(socket_.get()) == 0 && errno == EINTR) {
      clearerr(socket_.get());
    } else {
      int status = 0;
      waitpid(std::exchange(pid_, 0), &status, 0);
      if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF) {
        throw BadInput("{}: the chat template ran past its time limit", folder_.string());
      }
      throw RunFailed("the tokenizer's process, {}, ended early ({})", python_,
                      WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                          : fmt::format("status {}", WEXITSTATUS(status)));
    }
  }
  json reply = json::parse(line, nullptr, false);
  if (!reply.is_object()) throw RunFailed("{} is no Python that runs the tokenizer", python_);
  if (reply.contains("missing")) {
    throw BadInput(
        "the model's tokenizer needs the Python packages tokenizers and jinja2. Run `{} {}`, or "
        "{}.",
        reply.value("missing", python_), kInstall, kOtherPython);
  }
  if (reply.contains("error")) throw BadInput("{}", reply.value("error", ""));
  if (reply.contains("failure")) throw RunFailed("cannot tokenise: {}", reply.value("failure", ""));
  return reply;
}

json Tokenizer::Call(json request) {
  request["folder"] = Checked(folder_.string());
  Send(request);
  return Receive();
}

void Tokenizer::WriteTokens(const Corpus& corpus, const std::filesystem::path& path) {
  json request = RequestFor(corpus);
  request["cache"] = Checked(path.string());
  if (corpus.texts == nullptr) {
    Call(request);
    return;
  }
  request["length"] = corpus.texts->length;
  request["padding"] = corpus.texts->padding;
  Call(request);
  corpus.texts->ForEachBlock([&](std::string_view block) { SendBytes(block); });
  SendBytes("\n");
  Receive();
}

void Tokenizer::Describe(const Corpus& corpus, bool show,
                         const std::function<void(const std::string&)>& print) {
  json request = RequestFor(corpus);
  request["show"] = show;
  for (json reply = Call(request); reply.contains("line"); reply = Receive()) print(reply["line"]);
}

Tokenizer::Prompt Tokenizer::Encode(const std::string& text) {
  return PromptFrom(Call({{"prompt", Checked(text)}}));
}

Tokenizer::Prompt Tokenizer::EncodeChat(const std::string& text,
                                        const std::optional<std::string>& system) {
  json messages = json::array();
  if (system) messages.push_back({{"role", "system"}, {"content", Checked(*system)}});
  messages.push_back({{"role", "user"}, {"content", Checked(text)}});
  return PromptFrom(Call({{"messages", messages}}));
}

std::string Tokenizer::Decode(std::optional<int32_t> token) {
  return Call({{"decode", token ? json(*token) : json()}}).at("text");
}

}  // namespace lionet
