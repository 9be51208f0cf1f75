#include "data/text/token_cache.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/fail.h"
#include "data/text/data_files.h"
#include "job/site.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// All that chat.py reads.
constexpr const char* kTokenizerFiles[] = {
    "tokenizer.json",      "tokenizer_config.json",     "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",        "vocab.json",
    "merges.txt",          "generation_config.json",    "config.json",
    "vocab.txt",           "sentence_bert_config.json", "additional_chat_templates/tool_use.jinja"};

std::string FactsOfData(const Corpus& corpus) {
  if (corpus.texts != nullptr) {
    uint64_t hash = 0;
    corpus.texts->ForEachBlock([&](std::string_view block) {
      hash = XXH3_64bits_withSeed(block.data(), block.size(), hash);
    });
    return fmt::format(" texts {} {} {}", hash, corpus.texts->length, corpus.texts->padding);
  }
  std::string facts = fmt::format(" {}", HashFiles(corpus.files));
  // That hash takes only a sample of large data, so their times must tell of a change.
  const bool large = TotalBytes(corpus.files) > kSmallDataBytes;
  for (const fs::path& file : corpus.files) {
    facts += fmt::format(" {} {}", HoldsRecords(file),
                         large ? fs::last_write_time(file).time_since_epoch().count() : 0);
  }
  return facts;
}

std::string KeyOf(const Corpus& corpus) {
  std::string facts = fmt::format("{}{}{} {}", kChatModule, kDocumentsModule, corpus.encoding,
                                  corpus.train_on_prompts);
  for (const char* name : kTokenizerFiles) {
    const fs::path file = corpus.tokenizer / name;
    if (fs::is_regular_file(file)) facts += fmt::format(" {} {}", name, HashFiles({file}));
  }
  facts += FactsOfData(corpus);
  const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// The site's cache may be shared among users, and a container's may be read-only.
fs::path PrivateFolder() {
  std::error_code ignored;
  const fs::path cache = ReadSiteSettings().cache_folder;
  for (const fs::path& parent : {cache, fs::temp_directory_path(ignored)}) {
    if (parent.empty()) continue;
    fs::create_directories(parent, ignored);
    fs::path folder = parent / fmt::format("lionet-tokens-{}", geteuid());
    mkdir(folder.c_str(), S_IRWXU);
    struct stat status {};
    if (lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
        status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 &&
        access(folder.c_str(), W_OK) == 0) {
      return folder;
    }
  }
  throw RunFailed("cannot make a private folder for tokens in '{}'; set `cache_dir` in lionet.conf",
                  cache.string());
}

std::unique_ptr<TokenFile> OpenIfSound(const fs::path& path, const Corpus& corpus) {
  try {
    auto tokens = std::make_unique<TokenFile>(path, corpus.files.size());
    tokens->Verify();
    return tokens;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

std::unique_ptr<TokenFile> OpenTokens(const Corpus& corpus) {
  const std::string key = KeyOf(corpus);
  const fs::path folder = PrivateFolder();
  const fs::path path = folder / (key + ".tokens");
  if (auto tokens = OpenIfSound(path, corpus)) return tokens;

  // The lock only saves work. Where a file system has none, each process writes a draft of its own.
  const std::unique_ptr<FILE, int (*)(FILE*)> lock(fopen((folder / (key + ".lock")).c_str(), "we"),
                                                   fclose);
  const bool alone = lock != nullptr && flock(fileno(lock.get()), LOCK_EX) == 0;
  if (auto tokens = OpenIfSound(path, corpus)) return tokens;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool is_draft = entry.path().filename().string().starts_with(key + ".draft");
    if (alone && is_draft) fs::remove(entry, ignored);  // Its writer was killed.
  }
  std::string draft = (folder / (key + ".draft-XXXXXX")).string();
  if (const int file = mkstemp(draft.data()); file < 0 || close(file) != 0) {
    throw RunFailed("cannot write in {}: {}", folder.string(), std::strerror(errno));
  }
  try {
    Tokenizer(corpus.tokenizer).WriteTokens(corpus, draft);
    if (KeyOf(corpus) != key) {
      throw BadInput("{} changed while it was tokenised; leave it as it is while a job reads it",
                     corpus.files.front().string());
    }
    fs::rename(draft, path);
  } catch (...) {
    fs::remove(draft, ignored);
    throw;
  }
  return std::make_unique<TokenFile>(path, corpus.files.size());
}

}  // namespace lionet
