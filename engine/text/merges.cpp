#include "engine/text/merges.h"

#include <algorithm>
#include <functional>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

constexpr int32_t kNone = -1;

uint64_t pair_key(Token left, Token right) {
  return (static_cast<uint64_t>(left) << 32U) | static_cast<uint32_t>(right);
}

}  // namespace

MergeTable::MergeTable(const std::vector<std::string>& rules, const Vocabulary& vocabulary)
    : merges_(rules.size()) {
  std::string sum;
  for (uint32_t rank = 0; rank < rules.size(); ++rank) {
    const std::string_view rule = rules[rank];
    const size_t space = rule.find(' ');
    if (space == std::string_view::npos || space != rule.rfind(' ')) {
      refuse(R"(merge {}: expected two tokens and one space, got "{}")", rank, printable(rule));
    }
    const auto token_of = [&](std::string_view spelling) {
      const std::optional<Token> token = vocabulary.find(spelling);
      if (!token) {
        refuse(R"(merge {}: "{}" is not in the vocabulary)", rank, printable(spelling));
      }
      return *token;
    };
    const Token left = token_of(rule.substr(0, space));
    const Token right = token_of(rule.substr(space + 1));
    // A rule that is listed twice has the later rank, as in Hugging Face's `tokenizers`.
    add(left, right, {rank, token_of(sum.assign(rule).erase(space, 1))});
  }
}

void MergeTable::add(Token left, Token right, Merge merge) {
  merges_.insert(pair_key(left, right), merge) = merge;
}

const Merge* MergeTable::find(Token left, Token right) const {
  return merges_.find(pair_key(left, right));
}

void WordMerger::push(Token token) {
  if (std::ssize(symbols_) == kLongestWord) {
    refuse("the text has a word longer than the limit of {}", human_bytes(kLongestWord));
  }
  const auto position = static_cast<int32_t>(symbols_.size());
  symbols_.push_back({token, position - 1, kNone});
  if (position > 0) {
    symbols_[position - 1].next = position;
    propose(position - 1);
  }
}

void WordMerger::finish(std::vector<Token>& tokens) {
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater());
    const Candidate candidate = heap_.back();
    heap_.pop_back();
    const Merge* merge = merge_at(candidate.position);
    if (merge != nullptr && merge->rank == candidate.rank) {
      join(candidate.position, merge->result);
    }
  }
  for (const Symbol& symbol : symbols_) {
    if (symbol.token != kNone) {
      tokens.push_back(symbol.token);
    }
  }
  symbols_.clear();
}

const Merge* WordMerger::merge_at(int32_t position) const {
  const Symbol& left = symbols_[position];
  if (left.token == kNone || left.next == kNone) {
    return nullptr;
  }
  return table_.find(left.token, symbols_[left.next].token);
}

void WordMerger::propose(int32_t position) {
  if (const Merge* merge = merge_at(position)) {
    heap_.push_back({merge->rank, position});
    std::push_heap(heap_.begin(), heap_.end(), std::greater());
  }
}

void WordMerger::join(int32_t position, Token result) {
  Symbol& left = symbols_[position];
  Symbol& right = symbols_[left.next];
  left.token = result;
  left.next = right.next;
  right.token = kNone;
  if (left.next != kNone) {
    symbols_[left.next].previous = position;
    propose(position);
  }
  if (left.previous != kNone) {
    propose(left.previous);
  }
}

}  // namespace lockstep
