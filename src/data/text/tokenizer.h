// A model's own tokenizer and chat template. They run in a Python process, on Hugging Face's
// `tokenizers` and Jinja2's sandbox. The library holds that program (chat.py and documents.py), so
// it is there wherever Lionet is. It imports nothing from the working directory or the model.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/stored_bytes.h"

namespace lionet {

// The program's modules, as Python source.
extern const std::string_view kChatModule;
extern const std::string_view kDocumentsModule;

// Texts that are read already, for an encoder. Each line is a list in JSON, of a text or a pair.
struct Texts {
  void ForEachBlock(const std::function<void(std::string_view)>& visit) const;

  const StoredBytes& lines;
  int32_t length;   // The most tokens of each.
  int32_t padding;  // An id that is left out, should a text spell its token.
};

// Files of documents, and how to read them.
struct Corpus {
  std::vector<std::filesystem::path> files;
  std::filesystem::path tokenizer;  // A model's folder.
  std::string encoding{};
  bool train_on_prompts = false;
  const Texts* texts = nullptr;  // In place of the documents of its one file.
};

// Whether the name is that of JSON Lines. Any other file of a corpus is a plain text.
bool HoldsRecords(const std::filesystem::path& path);

class Tokenizer {
 public:
  // Starts the site's `python`, or else the `python3` on PATH.
  explicit Tokenizer(std::filesystem::path folder);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // Writes the file that token_file.h reads.
  void WriteTokens(const Corpus& corpus, const std::filesystem::path& path);
  // Gives each record's ids as JSON or, with `show`, its text with the trained part marked.
  void Describe(const Corpus& corpus, bool show,
                const std::function<void(const std::string&)>& print);

  struct Prompt {
    std::vector<int32_t> ids;
    std::vector<int32_t> ends;  // Each ends the model's text.
    int64_t context = 0;        // The most tokens that the model's settings allow, or 0.
  };
  Prompt Encode(const std::string& text);
  // A user's first message, up to where the answer starts.
  Prompt EncodeChat(const std::string& text, const std::optional<std::string>& system);
  // After either of those, the characters that the next token completes. Without a token, what is
  // left at the end.
  std::string Decode(std::optional<int32_t> token);

 private:
  void Send(const nlohmann::json& message);
  void SendBytes(std::string_view rest);
  nlohmann::json Receive();
  nlohmann::json Call(nlohmann::json request);

  std::filesystem::path folder_;
  std::string python_;
  pid_t pid_ = 0;
  std::unique_ptr<FILE, int (*)(FILE*)> socket_;  // Its standard input and output.
};

}  // namespace lionet
