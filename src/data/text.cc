// The reader of kCharRNN. A record is a window of T + 1 bytes, as their places in the vocabulary.
// Where record r starts depends on its use:
//   evaluation         at r T, so that one pass predicts each byte once
//   training           as in SINGA, the text is cut into a lane for each row of the batch, and a
//                      row's window moves T bytes down its lane each step
//   shuffled training  at r, so that windows start anywhere
#include "data/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/range.h"
#include "data/input_stream.h"
#include "lionet/layer.pb.h"
#include "lionet/reader.h"

namespace lionet {
namespace {

constexpr size_t kMaxTextFileBytes = size_t{1} << 30;

std::string ReadBytes(const std::filesystem::path& path, size_t limit, const char* too_long) {
  InputStream stream(path);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const size_t count = stream.Read(block.data(), block.size())) {
    if (bytes.size() + count > limit) throw BadInput("{}: {}", stream.name(), too_long);
    bytes.append(block.data(), count);
  }
  if (stream.cut_short()) throw BadInput("{}: the gzip file is cut short", stream.name());
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

class TextWindows final : public Dataset {
 public:
  explicit TextWindows(const ReaderRequest& request)
      : name_(request.path.string()),
        text_(ReadText(request.path)),
        window_(request.record_size - 1) {
    NumberBytes(request.vocabulary);
    const CharRNNProto& conf = request.layer.char_rnn_conf();
    const int64_t length = std::ssize(text_);
    const int64_t border = length - std::llround(double{conf.hold_out()} * length);
    const bool held_out = !request.training && conf.hold_out() > 0;
    const Range part = held_out ? Range{border, length} : Range{0, border};
    first_ = part.first;

    stride_ = request.training && conf.shuffle() ? 1 : window_;
    lanes_ = request.training && !conf.shuffle() ? conf.batchsize() : 1;
    lane_length_ = part.size() / lanes_;
    if (lane_length_ <= window_) {
      throw BadInput(
          "{}: its {} {} bytes are too few for {} x {} (windows x bytes); lower `unroll_len` or "
          "`batchsize`, or give it more text",
          name_, part.size(), held_out ? "held-out" : "usable", lanes_, window_ + 1);
    }
    // A window may run on into the next lane, but the last lane's not past the end.
    const int64_t last_lane = part.size() - (lanes_ - 1) * lane_length_;
    size_ =
        lanes_ * std::min((last_lane - window_ - 1) / stride_ + 1, CeilDiv(lane_length_, stride_));
  }

  int64_t size() const override { return size_; }
  void Read(int64_t index, std::span<float> values) const override {
    std::ranges::transform(std::string_view{text_}.substr(Start(index), values.size()),
                           values.begin(), [&](unsigned char byte) { return numbers_[byte]; });
  }
  bool has_labels() const override { return false; }
  int32_t Label(int64_t /*index*/) const override { return 0; }
  std::string Where(int64_t index) const override { return Line(Start(index)); }

 private:
  int64_t Start(int64_t index) const {
    return first_ + index % lanes_ * lane_length_ + index / lanes_ * stride_;
  }

  std::string Line(int64_t offset) const {
    return fmt::format("{}:{}", name_, 1 + std::count(text_.begin(), text_.begin() + offset, '\n'));
  }

  void NumberBytes(const std::string& vocabulary) {
    for (size_t byte = 0; byte < numbers_.size(); ++byte) {
      const size_t place = vocabulary.find(static_cast<char>(byte));
      numbers_[byte] = place == std::string::npos ? -1.0F : static_cast<float>(place);
    }
    const auto unknown =
        std::ranges::find_if(text_, [&](unsigned char byte) { return numbers_[byte] < 0; });
    if (unknown == text_.end()) return;
    throw BadInput(
        "{}: {} is not in the vocabulary; name a file that lists every byte of the texts as "
        "`vocab_path`",
        Line(unknown - text_.begin()), DescribeByte(*unknown));
  }

  std::string name_;
  std::string text_;
  std::array<float, 256> numbers_{};
  int64_t window_;
  int64_t first_ = 0;
  int64_t stride_ = 0;
  int64_t lanes_ = 1;
  int64_t lane_length_ = 0;
  int64_t size_ = 0;
};

const Registration<Reader> kTextReader({"characters"}, [](const ReaderRequest& request) {
  return std::make_unique<TextWindows>(request);
});

}  // namespace

std::string ReadText(const std::filesystem::path& path) {
  constexpr const char* kTooLong = "the text is past the limit of 1 GiB";
  std::error_code not_plain;
  if (const auto size = std::filesystem::file_size(path, not_plain);
      !not_plain && size > kMaxTextFileBytes) {
    throw BadInput("{}: {}", path.string(), kTooLong);
  }
  std::string text = ReadBytes(path, kMaxTextFileBytes, kTooLong);
  if (text.empty()) throw BadInput("{}: the text is empty", path.string());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw BadInput("{}: the text is UTF-16; save it as UTF-8", path.string());
  }
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::string DistinctBytes(const std::string& text) {
  std::array<bool, 256> seen{};
  for (const unsigned char byte : text) seen[byte] = true;
  std::string bytes;
  for (size_t byte = 0; byte < seen.size(); ++byte) {
    if (seen[byte]) bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

std::string ReadVocabulary(const std::filesystem::path& path) {
  std::string bytes = ReadBytes(path, 1024, "a vocabulary lists each byte once, so at most 256");
  // The line end that an editor adds.
  for (const char end : {'\n', '\r'}) {
    if (bytes.ends_with(end) && std::ranges::count(bytes, end) > 1) bytes.pop_back();
  }
  if (bytes.empty()) throw BadInput("{}: the vocabulary is empty", path.string());
  for (const char byte : bytes) {
    if (std::ranges::count(bytes, byte) == 1) continue;
    throw BadInput(
        "{}: {} is listed twice; a vocabulary lists each byte once, with nothing between them",
        path.string(), DescribeByte(byte));
  }
  return bytes;
}

std::string DescribeByte(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= ' ' && code <= '~' ? fmt::format("'{}'", byte)
                                    : fmt::format("byte 0x{:02X}", code);
}

}  // namespace lionet
