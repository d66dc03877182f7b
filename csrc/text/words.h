// The words of ASCII text, and their numbers: the twin of word_spans in dgl_textssl/text/words.py.
#pragma once

#include <stdint.h>

#include <string>
#include <vector>

#include "characters.h"

namespace textssl::text {

constexpr size_t kLongestWord = 64;

constexpr CharacterSet is_word_character([](char c) { return is_alnum(c); });

// Whether chunk_words can take a run of characters without spaces: it is short, ASCII, and holds no emoticon,
// and no % or &, which only some versions of the rules keep.
inline bool is_plain(View chunk) {
  if (chunk.size() >= kLongestWord || !all_ascii(chunk) || chunk.find_first_of("%&") != View::npos) return false;
  for (size_t i = 0; i + 1 < chunk.size(); ++i) {
    if (is_one_of(chunk[i], ":;=") && is_one_of(chunk[i + 1], "-'()/|DpP")) return false;
    if (chunk[i] == '<' && chunk[i + 1] == '3') return false;
  }
  return true;
}

// Calls emit(word) for each word of a plain chunk: "(U.S.,1,200.5)" gives "u.s." and "1,200.5".
template <class Emit>
void chunk_words(View chunk, bool keep_currency, Emit emit) {
  char buffer[kLongestWord];
  std::transform(chunk.begin(), chunk.end(), buffer, [](char c) { return c == '`' ? '\'' : lower(c); });
  const View text(buffer, chunk.size());
  const auto ends = [&](size_t i) { return !is_alnum(at(text, i)); };
  const auto is_whole = [&](size_t i, View word) {
    return at(text, i) == word[0] && text.substr(i, word.size()) == word && ends(i + word.size());
  };
  const auto continues = [&](size_t i) {
    if (is_alnum(at(text, i))) return !is_whole(i, "n't");
    return is_one_of(at(text, i), ".,") && is_digit(text[i - 1]) && is_digit(at(text, i + 1));
  };

  for (size_t start = 0, end; start < text.size(); start = end) {
    const char c = text[start];
    end = start + 1;
    if (c == '?' || c == '!' || (c == '$' && keep_currency)) {
      emit(text.substr(start, 1));
      if (c != '$') end = skip(text, end, [&](char next) { return next == c; });
    } else if (c == '\'') {
      for (const View clitic : {"'s", "'re", "'ve", "'ll", "'d", "'m"}) {
        const size_t after = start + clitic.size();
        if (!is_whole(start, clitic) || (at(text, after) == '\'' && ends(after + 1))) continue;
        emit(clitic);
        end = after;
      }
    } else if (is_alnum(c)) {
      while (is_letter(c) && end - start < 17 && at(text, end) == '.' && is_letter(at(text, end + 1)) &&
             ends(end + 2)) {
        end += 2;
      }
      if (end > start + 1) {  // up to nine initials, which get a last full stop
        emit(std::string(text.substr(start, end - start)) + '.');
        continue;
      }
      if (is_whole(start, "n't") || is_whole(start, "cannot") || is_whole(start, "c++")) {
        end = start + 3;
      } else if (is_whole(start, "c#")) {
        end = start + 2;
      } else {
        while (continues(end)) ++end;
      }
      emit(text.substr(start, end - start));
    }
  }
}

// Calls emit(word) for each word of a sentence, or unusual(chunk) for a run that is not plain.
template <class Emit, class Unusual>
void sentence_words(View sentence, bool keep_currency, Emit emit, Unusual unusual) {
  for (size_t start = 0, end; (start = skip(sentence, start, is_space)) < sentence.size(); start = end) {
    end = skip(sentence, start, is_word_character);
    if (end - start < kLongestWord && is_space(at(sentence, end))) {
      char buffer[kLongestWord];  // most chunks are one bare word
      std::transform(&sentence[start], &sentence[end], buffer, [](char c) { return c | 0x20; });
      if (View(buffer, end - start) != "cannot") {
        emit(View(buffer, end - start));
        continue;
      }
    }
    end = skip(sentence, end, [](char c) { return !is_space(c); });
    const View chunk = sentence.substr(start, end - start);
    is_plain(chunk) ? chunk_words(chunk, keep_currency, emit) : unusual(chunk);
  }
}

// Numbers words in order of appearance. An open hash table, because std::unordered_map would allocate for each word.
class Vocabulary {
 public:
  // An unknown seed keeps a text from being written so that its words collide.
  explicit Vocabulary(uint64_t seed) : seed_(seed) {}

  size_t size() const { return starts_.size() - 1; }
  View word(size_t id) const { return View(letters_.data() + starts_[id], starts_[id + 1] - starts_[id]); }

  int32_t number(View text) {
    uint64_t state = seed_;
    for (const char c : text) state = (state ^ static_cast<unsigned char>(c)) * 0x9E3779B97F4A7C15;
    const auto hash = static_cast<uint32_t>(state >> 32);
    const size_t mask = slots_.size() - 1;
    size_t place = hash & mask;
    for (; slots_[place].id >= 0; place = (place + 1) & mask) {
      if (slots_[place].hash == hash && word(slots_[place].id) == text) return slots_[place].id;
    }
    const auto id = static_cast<int32_t>(size());
    slots_[place] = {hash, id};
    starts_.push_back(letters_.append(text).size());
    if (2 * size() > slots_.size()) grow();
    return id;
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t id = -1;
  };

  void grow() {
    std::vector<Slot> larger(4 * slots_.size());
    for (const Slot& slot : slots_) {
      if (slot.id < 0) continue;
      size_t place = slot.hash & (larger.size() - 1);
      while (larger[place].id >= 0) place = (place + 1) & (larger.size() - 1);
      larger[place] = slot;
    }
    slots_.swap(larger);
  }

  const uint64_t seed_;
  std::string letters_;
  std::vector<size_t> starts_{0};
  std::vector<Slot> slots_{256};
};

}  // namespace textssl::text
