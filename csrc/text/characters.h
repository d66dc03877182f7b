// Text as one byte a character. ASCII stands for itself, and any other character for its class.
#pragma once

#include <algorithm>
#include <string_view>

namespace textssl::text {

using View = std::string_view;

constexpr char kOther = '\x80', kSpace = '\x81', kLineEnd = '\x82', kCloser = '\x83', kEllipsis = '\x84';

constexpr bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return is_lower(static_cast<char>(c | 0x20)); }
constexpr bool is_alnum(char c) { return is_letter(c) || is_digit(c); }
constexpr char lower(char c) { return is_upper(c) ? static_cast<char>(c | 0x20) : c; }

template <size_t N>
constexpr bool is_one_of(char c, const char (&set)[N]) {
  bool found = false;
  for (size_t i = 0; i + 1 < N; ++i) found |= c == set[i];
  return found;
}

// As Python's str.splitlines and str.isspace have them.
constexpr bool is_line_end(char c) { return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == kLineEnd; }
constexpr bool is_space(char c) {
  return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ') || c == kSpace || c == kLineEnd;
}

// A test of characters as a table, for the loops that see every character.
class CharacterSet {
 public:
  template <class Test>
  constexpr explicit CharacterSet(Test test) : members_{} {
    for (int c = 0; c < 256; ++c) members_[c] = test(static_cast<char>(c));
  }
  constexpr bool operator()(char c) const { return members_[static_cast<unsigned char>(c)]; }

 private:
  bool members_[256];
};

inline bool all_ascii(View text) {
  char bits = 0;
  for (const char c : text) bits |= c;
  return is_ascii(bits);
}

// The character at `index`, or NUL past the end.
constexpr char at(View text, size_t index) { return index < text.size() ? text[index] : '\0'; }

// The first position from `from` on whose character fails `test`, or the end.
template <class Test>
size_t skip(View text, size_t from, const Test& test) {
  while (from < text.size() && test(text[from])) ++from;
  return from;
}

}  // namespace textssl::text
