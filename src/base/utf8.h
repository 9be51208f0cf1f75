// Which bytes may come next in UTF-8 (the Unicode Standard, table 3-7).
#pragma once

#include <string_view>

namespace lionet {

class Utf8State {
 public:
  bool between_characters() const { return missing_ == 0; }

  bool Accepts(unsigned char byte) const {
    return between_characters() ? byte < 0x80 || (byte >= 0xC2 && byte <= 0xF4)
                                : byte >= least_ && byte <= most_;
  }

  // The byte must be one that it accepts.
  void Add(unsigned char byte) {
    missing_ =
        between_characters() ? (byte >= 0xC2) + (byte >= 0xE0) + (byte >= 0xF0) : missing_ - 1;
    least_ = 0x80;
    most_ = 0xBF;
    // Overlong forms, surrogates and code points past U+10FFFF.
    if (byte == 0xE0) least_ = 0xA0;
    if (byte == 0xF0) least_ = 0x90;
    if (byte == 0xED) most_ = 0x9F;
    if (byte == 0xF4) most_ = 0x8F;
  }

 private:
  int missing_ = 0;
  unsigned char least_ = 0;
  unsigned char most_ = 0;
};

inline bool IsUtf8(std::string_view text) {
  Utf8State state;
  for (const unsigned char byte : text) {
    if (!state.Accepts(byte)) return false;
    state.Add(byte);
  }
  return state.between_characters();
}

}  // namespace lionet
