// The rows of a CSV file, parsed once and kept as numbers.
#pragma once

#include <fmt/core.h>

#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "data/stored_bytes.h"
#include "lionet/reader.h"

namespace lionet {

class ParsedRows : public Dataset {
 public:
  int64_t size() const final { return static_cast<int64_t>(bytes_.size() / row_bytes_); }
  int32_t Label(int64_t index) const final { return static_cast<int32_t>(HeadOf(index).label); }
  std::string Where(int64_t index) const final {
    return fmt::format("{}:{}", file_name_, HeadOf(index).line);
  }
  bool streams() const final { return bytes_.on_disk(); }

 protected:
  ParsedRows(std::string name, size_t width)
      : file_name_(std::move(name)), row_bytes_(sizeof(Head) + width * sizeof(float)) {}

  void Add(int64_t line, int32_t label, std::span<const float> numbers) {
    const Head head = {line, label};
    bytes_.Append({reinterpret_cast<const uint8_t*>(&head), sizeof head});
    bytes_.Append({reinterpret_cast<const uint8_t*>(numbers.data()), numbers.size_bytes()});
  }

  // A row's numbers, from the one at `first` on.
  void Copy(int64_t index, size_t first, std::span<float> to) const {
    const uint64_t offset = Start(index) + sizeof(Head) + first * sizeof(float);
    std::memcpy(to.data(), bytes_.View(offset, to.size_bytes()).data(), to.size_bytes());
  }

 private:
  struct Head {
    int64_t line;
    int64_t label;
  };

  uint64_t Start(int64_t index) const { return static_cast<uint64_t>(index) * row_bytes_; }
  Head HeadOf(int64_t index) const {
    Head head{};
    std::memcpy(&head, bytes_.View(Start(index), sizeof head).data(), sizeof head);
    return head;
  }

  std::string file_name_;
  size_t row_bytes_;
  StoredBytes bytes_;
};

}  // namespace lionet
