#include "data/table/csv_rows.h"

#include <csv.h>

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/text/text_stream.h"

namespace lionet {
namespace {

// What libcsv calls back. It only collects rows, since an Error may not pass through C's frames.
struct RowCollector {
  static void OnField(void* start, size_t bytes, void* collector) {
    auto& self = *static_cast<RowCollector*>(collector);
    const std::string_view text = Trimmed({static_cast<const char*>(start), bytes});
    self.quoted_lines += std::ranges::count(text, '\n');
    if (text.empty() && self.drops_empty) return;
    if (self.row.fields.size() < self.kept_fields) self.row.fields.emplace_back(text);
    ++self.count;
    if (!text.empty()) self.row.width = self.count;
  }

  static void OnRow(int terminator, void* collector) {
    auto& self = *static_cast<RowCollector*>(collector);
    const bool follows_cr = std::exchange(self.last_terminator, terminator) == '\r';
    if (follows_cr && terminator == '\n' && self.count == 0) return;
    const int64_t next_line = self.row.line + 1 + std::exchange(self.quoted_lines, 0);
    self.rows.push_back(std::exchange(self.row, {next_line, {}, 0}));
    self.row.fields.reserve(self.rows.back().fields.size());
    self.count = 0;
  }

  bool drops_empty;
  size_t kept_fields;
  std::vector<CsvRow> rows{};  // Those that are whole.
  int last_terminator = 0;
  // The row so far.
  CsvRow row = {1, {}, 0};
  int64_t quoted_lines = 0;
  size_t count = 0;
};

struct Parser : csv_parser {
  Parser(const CsvFormat& format, unsigned char options) : csv_parser{} {
    csv_init(this, options);
    csv_set_delim(this, static_cast<unsigned char>(format.separators.front()));
    csv_set_blk_size(this, kMaxCsvFieldBytes);
    if (format.quotes == Quotes::kLiteral) csv_set_quote(this, '\0');
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(this); }
};

// libcsv knows one delimiter.
void UnifySeparators(const CsvFormat& format, std::string& block) {
  for (const char other : format.separators.substr(1)) {
    std::ranges::replace(block, other, format.separators.front());
  }
}

}  // namespace

std::string_view Trimmed(std::string_view text) {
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
  for (const char letter : Lowered(Decomposed(name))) {
    const bool blank = std::string_view(" \t\r\n_").find(letter) != std::string_view::npos;
    if (!blank || !folded.ends_with(' ')) folded += blank ? ' ' : letter;
  }
  return folded;
}

Quotes QuotesOfProse(const CsvFormat& format) {
  // Plain TSV has no quoting, since its texts have no tabs.
  const Quotes otherwise = format.separators == "\t" ? Quotes::kLiteral : Quotes::kWithinLine;
  TextStream file(format.path, format.encoding);
  Parser parser(format, CSV_STRICT | CSV_STRICT_FINI);
  for (std::string block = file.Next(); !block.empty(); block = file.Next()) {
    UnifySeparators(format, block);
    if (csv_parse(&parser, block.data(), block.size(), nullptr, nullptr, nullptr) < block.size()) {
      return otherwise;
    }
    // Reading the rows will refuse such a field.
    if (csv_get_buffer_size(&parser) > format.max_field_bytes) return Quotes::kAnywhere;
  }
  return csv_fini(&parser, nullptr, nullptr, nullptr) == 0 ? Quotes::kAnywhere : otherwise;
}

void ForEachCsvRow(const CsvFormat& format, size_t kept_fields,
                   const std::function<bool(const CsvRow&)>& visit) {
  const std::string name = format.path.string();
  TextStream file(format.path, format.encoding);
  std::string block = file.Next();
  if (block.find('\0') != std::string::npos) {
    throw BadInput(
        R"({}: this is UTF-16 or binary, not plain text. Set `encoding: "utf-16le"`, save it as )"
        "CSV in UTF-8, or check store_conf's backend.",
        name);
  }
  Parser parser(format, CSV_REPALL_NL);
  RowCollector collector = {format.has_blanks(), kept_fields};
  const auto visit_collected = [&] {
    return std::ranges::all_of(std::exchange(collector.rows, {}), [&](const CsvRow& row) {
      const auto has_lines = [](const std::string& text) { return text.find('\n') < text.size(); };
      if (format.quotes == Quotes::kWithinLine && std::ranges::any_of(row.fields, has_lines)) {
        throw BadInput(
            "{}:{}: a quote takes in the next line, and not all of the file's quotes are sound. "
            "Put a text that has any quote in quotes, and inside them write a quote twice.",
            name, row.line);
      }
      return visit(row);
    });
  };
  for (; !block.empty(); block = file.Next()) {
    UnifySeparators(format, block);
    if (csv_parse(&parser, block.data(), block.size(), RowCollector::OnField, RowCollector::OnRow,
                  &collector) < block.size()) {
      throw RunFailed("{}: {}", name, csv_strerror(csv_error(&parser)));
    }
    if (!visit_collected()) return;
    if (csv_get_buffer_size(&parser) > format.max_field_bytes) {
      throw BadInput(
          "{}:{}: a value is past the limit of {}. Check store_conf's separator, and "
          "that each quote is closed.",
          name, collector.row.line, FormatBytes(format.max_field_bytes));
    }
  }
  // A quote that is still open has taken in all later rows. Only a strict parser says so.
  const auto finish = [&](int options) {
    csv_set_opts(&parser, static_cast<unsigned char>(options));
    return csv_fini(&parser, RowCollector::OnField, RowCollector::OnRow, &collector) == 0;
  };
  const int64_t last_line = collector.row.line;
  if (finish(CSV_STRICT | CSV_STRICT_FINI)) {
    visit_collected();
    return;
  }
  // The open quote is no matter to a visitor that stops at its row.
  finish(0);
  try {
    if (!visit_collected()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the quote is the cause.
  }
  throw BadInput("{}:{}: a quote is never closed. Close it; inside quotes, write a quote twice.",
                 name, last_line);
}

}  // namespace lionet
