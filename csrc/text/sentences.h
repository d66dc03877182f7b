// Where sentences end: the twin of SentenceSplitter.bounds in dgl_textssl/text/sentences.py.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "characters.h"

namespace textssl::text {

using WordList = std::function<bool(View word)>;  // whether it has the word

// The common ASCII cases are decided here. The others go to the Python rules through the two functions.
struct SentenceRules {
  WordList abbreviations, starters, dangling;
  std::function<bool(size_t stop, size_t end)> stop_ends_sentence;
  std::function<bool(View line, View following)> wraps;
};

// The offsets at which sentences end, in order. The last is the end of the text.
std::vector<size_t> sentence_ends(View text, const SentenceRules& rules);

}  // namespace textssl::text
