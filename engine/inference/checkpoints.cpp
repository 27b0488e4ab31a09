#include "engine/inference/checkpoints.h"

#include <algorithm>

namespace lockstep {

Checkpoints::Checkpoints(int64_t count, int64_t context) : entries_(count) {
  for (Entry& entry : entries_) {
    entry.tokens.reserve(context);
  }
}

void Checkpoints::Entry::forget() {
  tokens.clear();
  owner = kNobody;
  foreign = false;
  last_use = 0;
}

std::optional<int64_t> Checkpoints::take(int32_t sequence, std::span<const Token> tokens, Kind kind,
                                         bool foreign) {
  const bool is_owned = kind == Kind::kRolling || foreign;
  if (entries_.empty() || tokens.empty()) {
    return std::nullopt;
  }
  if (const Match match = find(sequence, tokens);
      match.length == std::ssize(tokens) && entries_[match.index].foreign == foreign) {
    entries_[match.index].owner = is_owned ? entries_[match.index].owner : kNobody;
    return std::nullopt;
  }
  auto entry = is_owned ? std::ranges::find(entries_, sequence, &Entry::owner) : entries_.end();
  if (entry == entries_.end()) {
    entry = std::ranges::min_element(entries_, {}, &Entry::last_use);
  }
  entry->tokens.assign(tokens.begin(), tokens.end());
  entry->owner = is_owned ? sequence : kNobody;
  entry->foreign = foreign;
  entry->last_use = ++clock_;
  return entry - entries_.begin();
}

Checkpoints::Match Checkpoints::find(int32_t sequence, std::span<const Token> tokens) {
  Match best;
  for (int64_t index = 0; index < count(); ++index) {
    const Entry& entry = entries_[index];
    const int64_t length = std::ssize(entry.tokens);
    const bool is_better = length > best.length || (length == best.length && entry.foreign);
    if (is_better && length <= std::ssize(tokens) && (!entry.foreign || entry.owner == sequence) &&
        std::ranges::equal(entry.tokens, tokens.first(length))) {
      best = {index, length};
    }
  }
  if (best.length > 0) {
    entries_[best.index].last_use = ++clock_;
  }
  return best;
}

void Checkpoints::release(int32_t sequence) {
  for (Entry& entry : entries_) {
    if (entry.owner == sequence && entry.foreign) {
      entry.forget();
    } else if (entry.owner == sequence) {
      entry.owner = kNobody;
    }
  }
}

void Checkpoints::clear() {
  std::ranges::for_each(entries_, &Entry::forget);
}

}  // namespace lockstep
