#include "sentences.h"

namespace textssl::text {
namespace {

constexpr size_t kNarrowestWrap = 50, kWidestWrap = 132, kLongestToken = 32;

constexpr CharacterSet is_ordinary([](char c) { return !is_line_end(c) && !is_one_of(c, ".?!") && c != kEllipsis; });

template <class Test>
bool any(View text, Test test) {
  return std::any_of(text.begin(), text.end(), test);
}

template <class Test>
bool all(View text, Test test) {
  return std::all_of(text.begin(), text.end(), test);
}

View strip_left(View text, View set) { return text.substr(std::min(text.find_first_not_of(set), text.size())); }

bool is_capitals(View text) { return !any(text, is_lower) && any(text, is_upper); }

bool has_lowered(const WordList& has, View word) {
  std::string lowered(word);
  for (char& c : lowered) c = lower(c);
  return has(lowered);
}

// Whether a word of two or more letters, and no abbreviation, stands before the full stop.
bool follows_plain_word(View text, size_t stop, const SentenceRules& rules) {
  size_t end = stop;
  while (end > 0 && stop - end < kLongestToken && is_space(text[end - 1])) --end;
  size_t start = end;
  while (start > 0 && stop - start < kLongestToken && is_letter(text[start - 1])) --start;
  if (end - start < 2 || (start > 0 && !is_space(text[start - 1]))) return false;
  return !has_lowered(rules.abbreviations, text.substr(start, end - start));
}

// A bullet, an item's number, a time, or a name and a colon.
bool opens_item(View line) {
  const auto spaced = [&](size_t index, const auto& marks) {
    return is_one_of(at(line, index), marks) && is_space(at(line, index + 1));
  };
  const auto digits_from = [&](size_t index) { return skip(line, index, is_digit) - index; };
  if (spaced(0, "-*+")) return true;
  if (line[0] == '#') return is_space(at(line, skip(line, 0, [](char c) { return c == '#'; })));
  if (is_upper(line[0])) {
    const size_t name = skip(line, 0, [](char c) { return is_alnum(c) || c == '_' || c == '-'; });
    return name <= 31 && spaced(name, ":");
  }
  const size_t number = line[0] == '(', width = is_lower(at(line, number)) ? 1 : digits_from(number);
  if (width >= 1 && width <= 2 && spaced(number + width, ".)")) return true;
  const size_t time = line[0] == '[', hours = digits_from(time);
  return hours >= 1 && hours <= 2 && at(line, time + hours) == ':' && digits_from(time + hours + 1) >= 2;
}

bool is_starter(View token, const SentenceRules& rules) {
  const View word = token.substr(0, skip(token, 0, is_letter));
  const char next = at(token, word.size());
  if (word.empty() || is_digit(next) || is_one_of(next, "_.-")) return false;
  return is_upper(word[0]) && all(word.substr(1), is_lower) && has_lowered(rules.starters, word);
}

size_t quote_depth(View line) { return std::count(line.begin(), line.end() - strip_left(line, "> ").size(), '>'); }

// Whether `following` is on its own line only because `line` was full.
bool wraps(View line, View following, const SentenceRules& rules) {
  const View body = strip_left(following, "> \t");
  if (body.empty() || line.size() > kWidestWrap) return false;
  if (!all_ascii(line) || !all_ascii(following)) return rules.wraps(line, following);
  if ((line[0] == '>' || following[0] == '>') && quote_depth(line) != quote_depth(following)) return false;
  const View first = body.substr(0, body.find(' '));
  const size_t reach = line.size() + 1 + first.size(), letters = skip(first, 0, is_lower);
  const bool full = reach >= kNarrowestWrap && reach + 12 >= following.size();
  const auto dangles = [&] { return rules.dangling(line.substr(line.rfind(' ') + 1)); };
  if (letters > 0 && strip_left(first.substr(letters), ",.").empty() && (first.size() > 2 || letters == first.size())) {
    return full || (reach >= kNarrowestWrap / 2 && is_upper(at(strip_left(line, "> "), 0))) || line.back() == ',' ||
           dangles();
  }
  if (dangles()) return !opens_item(body);
  if (!full || opens_item(body)) return false;
  return !(is_capitals(line) && !is_capitals(body)) && !is_starter(first, rules);
}

}  // namespace

std::vector<size_t> sentence_ends(View text, const SentenceRules& rules) {
  std::vector<size_t> ends, marks;
  View previous;
  bool previous_is_closed = false;
  for (size_t start = 0; start < text.size();) {
    size_t stop = start;
    marks.clear();
    for (; (stop = skip(text, stop, is_ordinary)) < text.size() && !is_line_end(text[stop]); ++stop) {
      marks.push_back(stop);
    }
    View line = text.substr(start, stop - start);
    while (!line.empty() && is_space(line.back())) line.remove_suffix(1);
    if (!previous.empty() && !previous_is_closed && !wraps(previous, line, rules)) ends.push_back(start);

    for (const size_t mark : marks) {
      const char c = text[mark];
      const size_t end =
          skip(text, mark + 1, [](char next) { return next == kCloser || is_one_of(next, "\"')]}>*_"); });
      if (!is_space(at(text, end))) continue;
      if (c == '?' || c == '!' || (c == '.' && at(text, end + 1) != '.' && follows_plain_word(text, mark, rules)) ||
          rules.stop_ends_sentence(mark, end)) {
        ends.push_back(end);
      }
    }
    previous = line;
    previous_is_closed = !ends.empty() && ends.back() == start + line.size();
    start = stop + (at(text, stop) == '\r' && at(text, stop + 1) == '\n' ? 2 : 1);
  }
  ends.push_back(text.size());
  return ends;
}

}  // namespace textssl::text
