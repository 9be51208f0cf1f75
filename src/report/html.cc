#include "report/html.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <sstream>

namespace lionet::report {
namespace {

bool IsControl(int32_t code) {
  return (code < ' ' && code != '\n' && code != '\t') || code == 0x7F;
}

// The second set of controls, the marks that set the direction of text, and what XML forbids.
bool IsUnshowable(int32_t code) {
  return (code >= 0x80 && code < 0xA0) || (code >= 0x202A && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

}  // namespace

Element Element::Add(const char* tag, std::string_view classes) const {
  pugi::xml_node child = pugi::xml_node(node_).append_child(tag);
  // HTML reads <td/> as <td>, so all but its void elements need their end tags.
  const std::string_view name = tag;
  if (name != "img" && name != "meta" && name != "link") child.append_child(pugi::node_pcdata);
  return classes.empty() ? Element(child) : Element(child).Set("class", classes);
}

Element Element::Text(std::string_view text) const {
  pugi::xml_node(node_).append_child(pugi::node_pcdata).set_value(Legible(text).c_str());
  return *this;
}

Element Element::Set(const char* attribute, std::string_view value) const {
  pugi::xml_node(node_).append_attribute(attribute).set_value(Legible(value).c_str());
  return *this;
}

Element Element::Set(const char* attribute, double value) const {
  return Set(attribute, fmt::format("{:.4g}", value));
}

Page::Page(std::string_view title) {
  document_.append_child(pugi::node_doctype).set_value("html");
  const Element html = Element(document_).Add("html").Set("lang", "en");
  const Element head = html.Add("head");
  head.Add("meta").Set("charset", "utf-8");
  head.Add("meta")
      .Set("http-equiv", "Content-Security-Policy")
      .Set("content", "default-src 'none'; img-src data:; style-src 'unsafe-inline'");
  head.Add("meta").Set("name", "viewport").Set("content", "width=device-width, initial-scale=1");
  head.Add("title").Text(title);
  head.Add("link").Set("rel", "icon").Set("href", "data:,");  // Or a browser asks a server for one.
  head.Add("style").Text(kStyleSheet);
  html.Add("body");
}

std::string Page::Html() const {
  std::ostringstream text;
  document_.save(text, "", pugi::format_raw | pugi::format_no_declaration, pugi::encoding_utf8);
  return text.str() + "\n";
}

Element AddSection(Element parent, const char* id, std::string_view heading,
                   std::string_view explanation) {
  const Element section = parent.Add("section").Set("id", id);
  section.Add("h2").Text(heading);
  if (!explanation.empty()) section.Add("p", "quiet").Text(explanation);
  return section;
}

Element AddFolded(Element parent, std::string_view summary) {
  const Element details = parent.Add("details");
  details.Add("summary").Text(summary);
  return details;
}

Element AddTable(Element parent, const std::vector<Column>& columns) {
  const Element table = parent.Add("div", "scroll").Add("table", "rows");
  const Element row = table.Add("thead").Add("tr");
  for (const Column& column : columns) {
    row.Add("th", column.is_number ? "" : "name").Text(column.heading);
  }
  return table.Add("tbody");
}

std::string Legible(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code);
    if (length < 0 || IsControl(code)) {
      text += fmt::format("\\x{:02X}", static_cast<uint8_t>(bytes[0]));
    } else if (IsUnshowable(code)) {
      text += fmt::format("\\u{:04X}", code);
    } else {
      text += bytes.substr(0, length);
    }
    bytes.remove_prefix(length < 0 ? 1 : length);
  }
  return text;
}

std::string Shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  const auto continues = [&](size_t at) { return (static_cast<uint8_t>(text[at]) & 0xC0) == 0x80; };
  size_t end = limit;
  while (end > 0 && end + 3 > limit && continues(end)) --end;
  return std::string(text.substr(0, end)) + "…";
}

}  // namespace lionet::report
