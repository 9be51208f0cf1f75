// An HTML page as a tree. Text and attributes are escaped as the tree is written, and there is no
// way to add markup as a string, so a name from a user's file can only ever be text.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lionet::report {

// The text of page.css.
extern const std::string_view kStyleSheet;

// A handle to an element of a Page, in HTML or SVG.
class Element {
 public:
  explicit Element(pugi::xml_node node) : node_(node) {}

  // Appends a child, and returns it.
  Element Add(const char* tag, std::string_view classes = "") const;

  // These return the element itself.
  Element Text(std::string_view text) const;
  Element Set(const char* attribute, std::string_view value) const;
  Element Set(const char* attribute, double value) const;

 private:
  pugi::xml_node node_;
};

// It has no scripts, and its policy forbids the browser to run or fetch anything.
class Page {
 public:
  explicit Page(std::string_view title);

  Element body() const { return Element(document_.child("html").child("body")); }
  // It is also well-formed XML.
  std::string Html() const;

 private:
  pugi::xml_document document_;
};

// A section of the page under its heading, with any sentence that explains it.
Element AddSection(Element parent, const char* id, std::string_view heading,
                   std::string_view explanation = "");
// A part that opens when its summary is clicked.
Element AddFolded(Element parent, std::string_view summary);

// A table that scrolls sideways where it is too wide. Returns its body.
struct Column {
  std::string heading;
  bool is_number = true;
};
Element AddTable(Element parent, const std::vector<Column>& columns);

// UTF-8 that shows what the bytes hold. A byte that is not UTF-8 or is a control becomes \xE9, and
// a character that would reverse the text after it \u202E. Tabs and line ends stay.
std::string Legible(std::string_view bytes);

// At most `limit` bytes and an ellipsis, cut between characters.
std::string Shortened(std::string_view text, size_t limit);

}  // namespace lionet::report
