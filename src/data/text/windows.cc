#include "data/text/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/range.h"
#include "data/array/array_file.h"
#include "data/input_settings.h"
#include "data/text/text.h"
#include "data/text/token_width.h"
#include "job/phases.h"

namespace lionet {
namespace {

// One file.
struct Tokens {
  int64_t size() const { return static_cast<int64_t>(stored.size() / type->bytes); }

  std::string name;
  const NumberType* type;
  StoredBytes stored;
};

// A byte's id is its place in the vocabulary, and so fits in a byte too.
Tokens ReadText(const std::filesystem::path& path, const std::string& encoding,
                const std::string& vocabulary, uint64_t held) {
  std::array<size_t, 256> places{};
  for (size_t byte = 0; byte < places.size(); ++byte) {
    places[byte] = vocabulary.find(static_cast<char>(byte));
  }
  Tokens tokens = {path.string(), FindNumberType("|u1"), StoredBytes(held)};
  int64_t line = 1;
  const auto append = [&](std::string_view block) {
    std::vector<uint8_t> ids(block.begin(), block.end());
    for (uint8_t& id : ids) {
      if (places[id] == std::string::npos) {
        throw BadInput(
            "{}:{}: {} is not in the vocabulary; name a file that lists every byte of the texts as "
            "`vocab_path`",
            path.string(), line, DescribeByte(static_cast<char>(id)));
      }
      line += id == '\n' ? 1 : 0;
      id = static_cast<uint8_t>(places[id]);
    }
    tokens.stored.Append(ids);
  };
  ForEachTextBlock(path, append, encoding);
  return tokens;
}

Tokens ReadIds(const std::filesystem::path& path, StoreProto::Tokens width, uint64_t held) {
  constexpr uint64_t kMaxUnpackedBytes = uint64_t{1} << 53;
  RefusePipe(path);
  InputStream file(path);
  if (IsNumpyName(path)) {
    const ArrayHeader header = ReadArrayHeader(file, "a .npy");
    if (!header.type->is_float)
      return {path.string(), header.type, ReadArrayBody(file, header, held)};
    throw BadInput("{}: token ids are integers, not floats", path.string());
  }
  if (width == StoreProto::kBytes) {
    throw BadInput("{}: it is no .npy, as the other files are; set `tokens` to its width",
                   path.string());
  }
  Tokens tokens = {path.string(), FindNumberType(width == StoreProto::kUint16 ? "<u2" : "<u4"),
                   StoredBytes(file, kMaxUnpackedBytes, held)};
  if (tokens.stored.size() % tokens.type->bytes == 0 && !file.cut_short()) return tokens;
  throw BadInput("{}: the file ends inside a token of {} bytes. Check `tokens`, or write it again.",
                 path.string(), tokens.type->bytes);
}

class Windows final : public Dataset {
 public:
  Windows(const ReaderRequest& request, std::vector<Tokens> files)
      : name_(request.path.string()), files_(std::move(files)) {
    if (files_.size() > 1) name_ += " with the files that follow it";
    if (request.index_limit > 0) limit_ = std::min(limit_, request.index_limit);
    AddField({kIdsField, DType::kInt32, request.record_size});
    if (request.layer.store_conf().has_label())
      AddField({kLabelField, DType::kInt32, request.record_size});
    int64_t length = 0;
    for (const Tokens& file : files_) {
      starts_.push_back(std::exchange(length, length + file.size()));
      streams_ |= file.stored.on_disk();
    }
    const bool holds_ids = HoldsTokens(request.layer.store_conf());
    std::vector<int32_t> block;
    for (int64_t first = 0; holds_ids && !streams() && first < length; first += std::ssize(block)) {
      block.resize(static_cast<size_t>(std::min<int64_t>(length - first, 1 << 12)));
      ReadAt(first, block);
    }
    LayOut(request, length, holds_ids ? "tokens" : "bytes");
  }

  int64_t size() const override { return size_; }
  void ReadRecord(int64_t index, std::optional<RandomStream> /*random*/,
                  const RecordBuffer& record) const override {
    ReadAt(Start(index), record.Integers(kIdsField));
    ReadAt(Start(index) + 1, record.Integers(kLabelField));
  }
  std::string Where(int64_t index) const override {
    const size_t file = FileAt(Start(index));
    return fmt::format("{}: token {}", files_[file].name, Start(index) - starts_[file] + 1);
  }
  int64_t overlap() const override { return window_ / stride_; }
  bool streams() const override { return streams_; }

 private:
  // Throws if the phase's part of `length` tokens is too short.
  void LayOut(const ReaderRequest& request, int64_t length, const char* unit) {
    const StoreProto& conf = request.layer.store_conf();
    const int64_t window = window_ = request.record_size - (conf.has_label() ? 0 : 1);
    if (window < 1)
      throw BadInput("{}: without `has_label`, its `shape` must be at least 2", name_);
    const bool shuffles = Shuffles(request.layer, request.training ? kTrain : kTest);
    // The text ends with the part for validation, and then any for tests.
    const int64_t test_start = length - std::llround(double{conf.test_hold_out()} * length);
    const int64_t border =
        std::max<int64_t>(0, test_start - std::llround(double{conf.hold_out()} * length));
    const bool held_out = !request.training && conf.hold_out() > 0;
    Range part = held_out ? Range{border, test_start} : Range{0, border};
    if (held_out && request.testing && conf.test_hold_out() > 0) part = {test_start, length};
    first_ = part.first;
    stride_ = shuffles ? 1 : window;
    lanes_ = request.training && !shuffles ? BatchSize(request.layer) : 1;
    lane_length_ = part.size() / lanes_;
    if (lane_length_ <= window) {
      throw BadInput(
          "{0}: its {1} {2} {3} are too few for {4} x {5} (windows x {3}); lower its `shape` or "
          "`batchsize`, or give it more text",
          name_, part.size(), held_out ? "held-out" : "usable", unit, lanes_, window + 1);
    }
    // A window may run on into the next lane, but the last lane's not past the end.
    const int64_t last_lane = part.size() - (lanes_ - 1) * lane_length_;
    size_ =
        lanes_ * std::min((last_lane - window - 1) / stride_ + 1, CeilDiv(lane_length_, stride_));
  }

  int64_t Start(int64_t index) const {
    return first_ + index % lanes_ * lane_length_ + index / lanes_ * stride_;
  }

  size_t FileAt(int64_t token) const {
    return std::ranges::upper_bound(starts_, token) - starts_.begin() - 1;
  }

  void ReadAt(int64_t first, std::span<int32_t> ids) const {
    while (!ids.empty()) {
      const size_t file = FileAt(first);
      const int64_t count = std::min(std::ssize(ids), starts_[file] + files_[file].size() - first);
      ReadFrom(files_[file], first - starts_[file], ids.first(count));
      ids = ids.subspan(count);
      first += count;
    }
  }

  // A double holds each int32 exactly, and shows a stored number that is out of their range.
  void ReadFrom(const Tokens& file, int64_t first, std::span<int32_t> ids) const {
    const size_t bytes = file.type->bytes;
    std::vector<double> numbers(ids.size());
    file.type->to_doubles(file.stored.View(first * bytes, ids.size() * bytes).data(), numbers);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (numbers[i] < 0 || numbers[i] >= static_cast<double>(limit_)) {
        throw BadInput(
            "{}: token {} is {:.0f}, but the net has room for 0 to {}. Check `tokens`, or raise "
            "`vocab_size` and the scores' `num_output`.",
            file.name, first + i + 1, numbers[i], limit_ - 1);
      }
      ids[i] = static_cast<int32_t>(numbers[i]);
    }
  }

  std::string name_;
  std::vector<Tokens> files_;
  std::vector<int64_t> starts_;  // Of each file, among all tokens.
  bool streams_ = false;
  int64_t limit_ = int64_t{std::numeric_limits<int32_t>::max()} + 1;
  int64_t first_ = 0;
  int64_t window_ = 0;  // The tokens that the net predicts.
  int64_t stride_ = 0;
  int64_t lanes_ = 1;
  int64_t lane_length_ = 0;
  int64_t size_ = 0;
};

std::string OwnVocabulary(const Job& job, const LayerProto& layer) {
  const StoreProto& conf = layer.store_conf();
  if (HoldsTokens(conf) || conf.has_tokenizer_path()) return "";
  if (conf.facts().has_vocabulary()) return conf.facts().vocabulary();
  if (!conf.vocab_path().empty())
    return ReadVocabulary(FindFile(job, layer, "vocab_path", conf.vocab_path()));
  std::set<unsigned char> bytes;
  for (const std::filesystem::path& file : DataFiles(job, layer)) {
    for (const char byte : DistinctBytes(file, conf.encoding())) bytes.insert(byte);
  }
  return {bytes.begin(), bytes.end()};
}

std::unique_ptr<Dataset> OpenForJob(const ReaderRequest& request) {
  const Job& job = *request.job;
  const StoreProto& conf = request.layer.store_conf();
  if (conf.packed() || conf.train_on_prompts()) {
    throw BadInput(
        "{}: `packed` and `train_on_prompts` are for documents, which need a "
        "`tokenizer_path`",
        SettingPlace(job, request.layer, ""));
  }
  const std::string vocabulary =
      conf.vocab_path().empty() ? Vocabulary(job) : OwnVocabulary(job, request.layer);
  const Paths files = DataFiles(job, request.layer);
  for (const std::filesystem::path& file : files) {
    const std::string mistake = TokenWidthMistake(file, conf);
    if (!mistake.empty()) job.RefuseUnlessAllowed(kTokenWidth, mistake);
  }
  if (!HoldsTokens(conf) && request.index_limit > 0 &&
      std::ssize(vocabulary) > request.index_limit) {
    throw BadInput(
        "{0}: the vocabulary has {1} distinct bytes, but the net has room for {2}; set "
        "`vocab_size`, and the scores' `num_output`, to {1}",
        SettingPlace(job, request.layer, "path"), vocabulary.size(), request.index_limit);
  }
  return OpenWindows(request, files, vocabulary);
}

const Registration<Reader> kText({"text_windows"},
                                 {OpenForJob, ReaderTraits{.text = true, .quick = true}});

}  // namespace

bool HoldsTokens(const StoreProto& conf) {
  return conf.tokens() != StoreProto::kBytes || IsNumpyName(conf.path());
}

std::string Vocabulary(const Job& job) {
  for (const Phase phase : {kTrain, kVal, kTest}) {
    for (const LayerProto* layer : job.Layers(phase)) {
      if (IsTextInput(*layer)) return OwnVocabulary(job, *layer);
    }
  }
  return "";
}

std::unique_ptr<Dataset> OpenWindows(const ReaderRequest& request, const Paths& files,
                                     const std::string& vocabulary) {
  const StoreProto& conf = request.layer.store_conf();
  std::vector<Tokens> tokens;
  uint64_t room = kSmallDataBytes;  // In memory, for all files together.
  for (const std::filesystem::path& file : files) {
    tokens.push_back(HoldsTokens(conf) ? ReadIds(file, conf.tokens(), room)
                                       : ReadText(file, conf.encoding(), vocabulary, room));
    if (!tokens.back().stored.on_disk()) room -= std::min(room, tokens.back().stored.size());
  }
  return std::make_unique<Windows>(request, std::move(tokens));
}

}  // namespace lionet
