#include "engine/text/literal_set.h"

#include <algorithm>
#include <tuple>

#include "engine/base/error.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

/// Past the end it is -1, since a string sorts before those that continue it.
int byte_at(std::string_view text, size_t at) {
  return at < text.size() ? static_cast<uint8_t>(text[at]) : -1;
}

}  // namespace

LiteralSet::LiteralSet(std::vector<Literal> literals) : literals_(std::move(literals)) {
  std::erase_if(literals_, [](const Literal& literal) { return literal.text.empty(); });
  for (const Literal& literal : literals_) {
    if (literal.text.size() > kLongestLiteral) {
      refuse("added token {} has {} bytes, and the limit is {}", literal.token, literal.text.size(),
             kLongestLiteral);
    }
    // A match must not cut a character of the text in two.
    if (find_invalid_utf8(literal.text)) {
      refuse("added token {} is not UTF-8", literal.token);
    }
    first_bytes_.set(static_cast<uint8_t>(literal.text[0]));
  }
  std::sort(literals_.begin(), literals_.end(), [](const Literal& a, const Literal& b) {
    return std::tie(a.text, a.token) < std::tie(b.text, b.token);
  });
}

std::optional<LiteralSet::Match> LiteralSet::find(std::string_view text) const {
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (!first_bytes_[static_cast<uint8_t>(text[offset])]) {
      continue;
    }
    if (const Literal* literal = longest_at_start(text.substr(offset))) {
      return Match{offset, literal->text.size(), literal->token};
    }
  }
  return std::nullopt;
}

const Literal* LiteralSet::longest_at_start(std::string_view text) const {
  const Literal* longest = nullptr;
  auto first = literals_.begin();
  auto last = literals_.end();
  // [first, last) are the literals that share `at` bytes with the text, the shortest first.
  for (size_t at = 0; at < text.size() && first != last; ++at) {
    const int byte = byte_at(text, at);
    const auto is_lower = [&](const Literal& other) { return byte_at(other.text, at) < byte; };
    const auto is_equal = [&](const Literal& other) { return byte_at(other.text, at) == byte; };
    first = std::partition_point(first, last, is_lower);
    last = std::partition_point(first, last, is_equal);
    if (first != last && first->text.size() == at + 1) {
      longest = &*first;
    }
  }
  return longest;
}

}  // namespace lockstep
