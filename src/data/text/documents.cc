#include "data/text/documents.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/hold_out.h"
#include "data/input_settings.h"
#include "data/schema.h"
#include "data/text/data_files.h"
#include "data/text/packing.h"
#include "data/text/token_cache.h"

namespace lionet {
namespace {

Corpus CorpusOf(const Job& job, const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  if (store.has_vocab_path() || !store.has_label()) {
    throw BadInput("{}: `vocab_path` and `has_label: false` are not for a `tokenizer_path`",
                   SettingPlace(job, layer, "tokenizer_path"));
  }
  return {DataFiles(job, layer), TokenizerFolder(job, layer), store.encoding(),
          store.train_on_prompts()};
}

class DocumentKeys final : public Dataset {
 public:
  explicit DocumentKeys(const Corpus& corpus) : files_(corpus.files), tokens_(OpenTokens(corpus)) {
    AddField({kValuesField, DType::kFloat32, sizeof(uint64_t)});
  }

  int64_t size() const override { return std::ssize(tokens_->documents()); }
  std::string Where(int64_t index) const override {
    return PlaceOf(tokens_->documents()[index], files_);
  }
  void ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                  const RecordBuffer& record) const override {
    uint64_t key = tokens_->documents()[index].key;
    for (float& byte : record.Floats(kValuesField)) byte = std::exchange(key, key >> 8) & 0xFF;
  }
  uint64_t Fingerprint() const override {
    RandomStream hash(0);
    for (const Document& document : tokens_->documents()) hash = hash.Fork(document.key);
    return hash.key();
  }

 private:
  Paths files_;
  std::unique_ptr<TokenFile> tokens_;
};

// Tells what rows of this length do to the documents. Throws if they leave nothing to train on.
std::vector<std::string> Account(const TokenFile& tokens, const Paths& files,
                                 const StoreProto& store, int64_t length) {
  struct Fate {
    std::string what;
    int64_t count = 0;
    const Document* first = nullptr;
  };
  Fate cut;
  Fate late{
      fmt::format("left out with nothing to train on, as the answer starts after the {} tokens "
                  "of `shape`",
                  length)};
  Fate empty{R"(left out with nothing to train on: no text, completion or "assistant" message)"};
  int64_t cut_tokens = 0;
  int64_t longest = 0;
  for (const Document& document : tokens.documents()) {
    const int64_t places = PlacesOf(document, length);
    const int64_t wanted = document.end_trained - 1;
    if (places == wanted) continue;
    Fate& fate = places > 0 ? cut : wanted > 0 ? late : empty;
    if (fate.count++ == 0) fate.first = &document;
    if (places > 0) cut_tokens += wanted - places;
    longest = std::max(longest, wanted);
  }
  cut.what = fmt::format("cut to the {} tokens of `shape`, losing {}", length,
                         Counted(cut_tokens, "token"));
  const int64_t all = std::ssize(tokens.documents());
  if (all == 0) throw BadInput("{} holds no records", store.path());
  std::vector<std::string> notes;
  for (const Fate* fate : {&cut, &late, &empty}) {
    if (fate->count == 0) continue;
    notes.push_back(fmt::format(
        "{}: {} of {} {} {}. The first is {}.{}", store.path(), fate->count, Counted(all, "record"),
        fate->count == 1 ? "is" : "are", fate->what, PlaceOf(*fate->first, files),
        fate == &empty ? "" : fmt::format(" `shape: {}` fits all.", longest)));
  }
  if (late.count + empty.count == all) throw BadInput("{}", Join(notes, "\n"));
  notes.insert(notes.begin(), fmt::format("{}: {}, {}", store.path(), Counted(all, "document"),
                                          Counted(tokens.tokens(), "token")));
  return notes;
}

void Infer(const ReaderRequest& request, Schema& schema) {
  if (schema.store.shape_size() != 1) return;  // The layer says what is wrong.
  const Corpus corpus = CorpusOf(*request.job, request.layer);
  schema.notes = Account(*OpenTokens(corpus), corpus.files, schema.store, schema.store.shape(0));
}

std::unique_ptr<Dataset> Open(const ReaderRequest& request) {
  const Job& job = *request.job;
  const StoreProto& store = request.layer.store_conf();
  const Corpus corpus = CorpusOf(job, request.layer);
  std::unique_ptr<TokenFile> tokens = OpenTokens(corpus);
  if (request.index_limit > 0 && tokens->largest_id() >= request.index_limit) {
    throw BadInput(
        "{}: the tokenizer of {} gives the id {}, but the net's vocabulary has room for 0 to {}. "
        "Name the model's own tokenizer, or raise `vocab_size` and the scores' `num_output`.",
        SettingPlace(job, request.layer, "tokenizer_path"), store.tokenizer_path(),
        tokens->largest_id(), request.index_limit - 1);
  }
  const int64_t count = std::ssize(tokens->documents());
  std::vector<bool> chosen(count, true);
  if (store.hold_out() > 0) chosen = SplitOf(job, store, count).ReadIn(PhaseOf(request));
  auto rows = PackRows(std::move(tokens), corpus.files, chosen, request.record_size);
  if (rows->size() > 0) return rows;
  throw BadInput(
      "{}: none of the {} of {} has a token to {}; remove such records, or raise `shape`",
      SettingPlace(job, request.layer, "path"),
      store.hold_out() > 0 && !request.training ? "held-out records" : "records", store.path(),
      request.training ? "train on" : "score");
}

const Registration<Reader> kDocuments({"text_documents"},
                                      {Open, ReaderTraits{.text = true,
                                                          .takes_tokenizer = true,
                                                          .shuffles = true,
                                                          .infer = Infer,
                                                          .derive_settings = [](StoreProto& store) {
                                                            store.set_packed(true);
                                                          }}});

}  // namespace

std::filesystem::path TokenizerFolder(const Job& job, const LayerProto& layer) {
  const std::string& given = layer.store_conf().tokenizer_path();
  std::filesystem::path folder = job.ResolveInput(given);
  if (std::error_code absent; std::filesystem::is_directory(folder, absent)) return folder;
  throw BadInput("{}: `tokenizer_path` names the model's folder, and there is no folder '{}'",
                 SettingPlace(job, layer, "tokenizer_path"), given);
}

CorpusSize MeasureCorpus(const StoreProto& store) {
  const std::unique_ptr<TokenFile> tokens =
      OpenTokens({DataFiles(store, "", "the data"), store.tokenizer_path(), store.encoding(),
                  store.train_on_prompts()});
  CorpusSize size;
  for (const Document& document : tokens->documents()) {
    if (document.end_trained == 0) continue;
    const int64_t places = document.end_trained - 1;
    ++size.documents;
    size.tokens += places;
    size.longest = std::max(size.longest, places);
    if (document.is_text == 0) size.longest_chat = std::max(size.longest_chat, places);
  }
  return size;
}

std::unique_ptr<Dataset> OpenDocumentKeys(const Job& job, const LayerProto& layer) {
  return std::make_unique<DocumentKeys>(CorpusOf(job, layer));
}

}  // namespace lionet
