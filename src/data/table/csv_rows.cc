#include "data/table/csv_rows.h"

#include <csv.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/text/text_stream.h"

namespace lionet {
namespace {

std::string_view Trim(std::string_view text) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (text.empty() || (is_visible(text.front()) && is_visible(text.back()))) return text;
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    // The last is the no-break space.
    for (const std::string_view blank : {" ", "\t", "\xC2\xA0"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

class Splitter {
 public:
  Splitter(const CsvFormat& format, size_t kept_fields,
           const std::function<bool(const CsvRow&)>& visit)
      : name_(format.path.string()),
        drops_empty_(format.has_blanks()),
        kept_fields_(kept_fields),
        visit_(visit) {
    csv_init(&parser_, CSV_REPALL_NL);
    csv_set_delim(&parser_, static_cast<unsigned char>(format.separators.front()));
    csv_set_blk_size(&parser_, kMaxCsvFieldBytes);
  }
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  void Feed(std::string_view text) {
    const size_t taken = csv_parse(&parser_, text.data(), text.size(), OnField, OnRow, this);
    if (failure_) std::rethrow_exception(failure_);
    if (taken < text.size()) throw RunFailed("{}: {}", name_, csv_strerror(csv_error(&parser_)));
    if (csv_get_buffer_size(&parser_) > kMaxCsvFieldBytes) {
      throw BadInput(
          "{}:{}: a value is past the limit of {}. Check store_conf's separator, and "
          "that each quote is closed.",
          name_, line_, FormatBytes(kMaxCsvFieldBytes));
    }
  }

  void Finish() {
    // A quote that is still open has taken in all later rows. Only a strict parser says so.
    const int64_t last_line = line_;
    csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    if (csv_fini(&parser_, OnField, OnRow, this) != 0) {
      csv_set_opts(&parser_, 0);
      csv_fini(&parser_, OnField, OnRow, this);
      if (stopped_) return;
      throw BadInput(
          "{}:{}: a quote is never closed. Close it; inside quotes, write a quote twice.", name_,
          last_line);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  bool stopped() const { return stopped_; }

 private:
  // An exception may not pass through libcsv's frames, so it waits until they have returned.
  template <typename Action>
  static void Guarded(void* self, const Action& action) {
    auto& splitter = *static_cast<Splitter*>(self);
    if (splitter.failure_ || splitter.stopped_) return;
    try {
      action(splitter);
    } catch (...) {
      splitter.failure_ = std::current_exception();
    }
  }
  static void OnField(void* text, size_t bytes, void* self) {
    Guarded(self, [&](Splitter& to) { to.AddField({static_cast<const char*>(text), bytes}); });
  }
  static void OnRow(int terminator, void* self) {
    Guarded(self, [&](Splitter& to) { to.EndRow(terminator); });
  }

  void AddField(std::string_view text) {
    quoted_lines_ += std::ranges::count(text, '\n');
    text = Trim(text);
    if (text.empty() && drops_empty_) return;
    if (fields_.size() < kept_fields_) fields_.emplace_back(text);
    ++count_;
    if (!text.empty()) width_ = count_;
  }

  void EndRow(int terminator) {
    if (width_ > 0 && !visit_({line_, fields_, width_})) stopped_ = true;
    const bool ends_crlf = terminator == '\n' && last_terminator_ == '\r' && count_ == 0;
    if (!ends_crlf) line_ += 1 + quoted_lines_;
    last_terminator_ = terminator;
    fields_.clear();
    count_ = width_ = quoted_lines_ = 0;
  }

  std::string name_;
  bool drops_empty_;
  size_t kept_fields_;
  const std::function<bool(const CsvRow&)>& visit_;
  csv_parser parser_{};
  std::exception_ptr failure_;
  bool stopped_ = false;
  int last_terminator_ = 0;

  // The row so far.
  int64_t line_ = 1;
  int64_t quoted_lines_ = 0;
  std::vector<std::string> fields_;
  int64_t count_ = 0;
  int64_t width_ = 0;
};

}  // namespace

std::optional<double> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(std::to_address(text.begin()), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> lower_case_words) {
  return std::ranges::any_of(lower_case_words, [&](std::string_view word) {
    return text.size() == word.size() && Lowered(text) == word;
  });
}

std::string FoldedName(const std::string& name) {
  std::string folded;
  for (const char letter : Lowered(name)) {
    const bool blank = std::string_view(" \t\r\n_").find(letter) != std::string_view::npos;
    if (!blank || !folded.ends_with(' ')) folded += blank ? ' ' : letter;
  }
  return folded;
}

void ForEachCsvRow(const CsvFormat& format, size_t kept_fields,
                   const std::function<bool(const CsvRow&)>& visit) {
  TextStream file(format.path, format.encoding);
  Splitter splitter(format, kept_fields, visit);
  std::string block = file.Next();
  if (block.find('\0') != std::string::npos) {
    throw BadInput(
        R"({}: this is UTF-16 or binary, not plain text. Set `encoding: "utf-16le"`, save it as )"
        "CSV in UTF-8, or check store_conf's backend.",
        format.path.string());
  }
  for (; !block.empty(); block = file.Next()) {
    // libcsv knows one delimiter.
    for (const char other : format.separators.substr(1)) {
      std::ranges::replace(block, other, format.separators.front());
    }
    splitter.Feed(block);
    if (splitter.stopped()) return;
  }
  splitter.Finish();
}

}  // namespace lionet
