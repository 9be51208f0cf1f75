#include "data/text/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/range.h"
#include "data/array/array_file.h"
#include "data/file_kind.h"
#include "data/text/text.h"

namespace lionet {
namespace {

class TextWindows final : public WindowedText {
 public:
  explicit TextWindows(const ReaderRequest& request) : name_(request.path.string()) {
    for (size_t byte = 0; byte < numbers_.size(); ++byte) {
      const size_t place = request.vocabulary.find(static_cast<char>(byte));
      numbers_[byte] = place == std::string::npos ? -1.0F : static_cast<float>(place);
    }
    ForEachTextBlock(
        request.path, [&](std::string_view block) { Append(block); },
        request.layer.char_rnn_conf().encoding());
    Lay(request, static_cast<int64_t>(text_.size()), "bytes");
  }

  void Read(int64_t index, std::span<float> values) const override {
    std::ranges::transform(text_.View(Start(index), values.size()), values.begin(),
                           [&](uint8_t byte) { return numbers_[byte]; });
  }
  std::string Where(int64_t index) const override { return Line(Start(index)); }
  bool streams() const override { return text_.on_disk(); }

 private:
  void Append(std::string_view block) {
    const uint64_t start = text_.size();
    text_.Append({reinterpret_cast<const uint8_t*>(block.data()), block.size()});
    const auto* unknown =
        std::ranges::find_if(block, [&](unsigned char byte) { return numbers_[byte] < 0; });
    if (unknown == block.end()) return;
    throw BadInput(
        "{}: {} is not in the vocabulary; name a file that lists every byte of the texts as "
        "`vocab_path`",
        Line(start + (unknown - block.begin())), DescribeByte(*unknown));
  }

  std::string Line(uint64_t offset) const {
    constexpr uint64_t kBlockBytes = 1 << 16;
    int64_t line = 1;
    for (uint64_t first = 0; first < offset; first += kBlockBytes) {
      const auto bytes = static_cast<size_t>(std::min(kBlockBytes, offset - first));
      line += std::ranges::count(text_.View(first, bytes), '\n');
    }
    return fmt::format("{}:{}", name_, line);
  }

  std::string name_;
  StoredBytes text_;
  std::array<float, 256> numbers_{};
};

class TokenWindows final : public WindowedText {
 public:
  TokenWindows(const ReaderRequest& request, int64_t limit)
      : name_(request.path.string()), limit_(limit > 0 ? std::min(limit, kExact) : kExact) {
    RefusePipe(request.path);
    InputStream file(request.path);
    if (BackendByName(request.path) == "npy") {
      const ArrayHeader header = ReadArrayHeader(file, "a .npy");
      if (header.type->is_float) throw BadInput("{}: token ids are integers, not floats", name_);
      type_ = header.type;
      ids_ = ReadArrayBody(file, header);
    } else {
      const bool is_short = request.layer.char_rnn_conf().tokens() == CharRNNProto::kUint16;
      type_ = FindNumberType(is_short ? "<u2" : "<u4");
      ids_ = StoredBytes(file, kMaxUnpackedBytes);
      if (ids_.size() % type_->bytes != 0 || file.cut_short()) {
        throw BadInput(
            "{}: the file ends inside a token of {} bytes. Check `tokens`, or write it again.",
            name_, type_->bytes);
      }
    }
    const auto length = static_cast<int64_t>(ids_.size() / type_->bytes);
    std::vector<float> block;
    for (int64_t first = 0; first < length && !streams(); first += std::ssize(block)) {
      block.resize(static_cast<size_t>(std::min<int64_t>(length - first, 1 << 12)));
      ReadAt(first, block);
    }
    Lay(request, length, "tokens");
  }

  void Read(int64_t index, std::span<float> values) const override { ReadAt(Start(index), values); }
  std::string Where(int64_t index) const override {
    return fmt::format("{}: token {}", name_, Start(index) + 1);
  }
  bool streams() const override { return ids_.on_disk(); }

 private:
  static constexpr int64_t kExact = 1 << 24;  // As floats.
  static constexpr uint64_t kMaxUnpackedBytes = uint64_t{1} << 53;

  void ReadAt(int64_t first, std::span<float> ids) const {
    const uint64_t offset = static_cast<uint64_t>(first) * type_->bytes;
    type_->decode(ids_.View(offset, ids.size() * type_->bytes).data(), ids);
    const auto limit = static_cast<float>(limit_);
    const auto bad = std::ranges::find_if(ids, [&](float id) { return id < 0 || id >= limit; });
    if (bad == ids.end()) return;
    throw BadInput(
        "{}: token {} is {:.0f}, but the net has room for 0 to {}. Check `tokens`, or raise "
        "`vocab_size` and the scores' `num_output`.",
        name_, first + (bad - ids.begin()) + 1, *bad, limit_ - 1);
  }

  std::string name_;
  int64_t limit_;
  const NumberType* type_ = nullptr;
  StoredBytes ids_;
};

}  // namespace

void WindowedText::Lay(const ReaderRequest& request, int64_t length, const char* unit) {
  const CharRNNProto& conf = request.layer.char_rnn_conf();
  const int64_t window = request.record_size - 1;
  const int64_t border = length - std::llround(double{conf.hold_out()} * length);
  const bool held_out = !request.training && conf.hold_out() > 0;
  const Range part = held_out ? Range{border, length} : Range{0, border};
  first_ = part.first;

  stride_ = request.training && conf.shuffle() ? 1 : window;
  lanes_ = request.training && !conf.shuffle() ? conf.batchsize() : 1;
  lane_length_ = part.size() / lanes_;
  if (lane_length_ <= window) {
    throw BadInput(
        "{0}: its {1} {2} {3} are too few for {4} x {5} (windows x {3}); lower `unroll_len` or "
        "`batchsize`, or give it more text",
        request.path.string(), part.size(), held_out ? "held-out" : "usable", unit, lanes_,
        window + 1);
  }
  // A window may run on into the next lane, but the last lane's not past the end.
  const int64_t last_lane = part.size() - (lanes_ - 1) * lane_length_;
  size_ = lanes_ * std::min((last_lane - window - 1) / stride_ + 1, CeilDiv(lane_length_, stride_));
}

bool HoldsTokens(const CharRNNProto& conf) {
  return conf.tokens() != CharRNNProto::kBytes || BackendByName(conf.path()) == "npy";
}

std::unique_ptr<Dataset> OpenTextWindows(const ReaderRequest& request) {
  return std::make_unique<TextWindows>(request);
}

std::unique_ptr<Dataset> OpenTokenWindows(const ReaderRequest& request, int64_t limit) {
  return std::make_unique<TokenWindows>(request, limit);
}

}  // namespace lionet
