#include "harness/outside/session.h"

#include <algorithm>

#include "engine/base/portable.h"

namespace lockstep {

int64_t OutsideSession::Content::shared_with(std::span<const Token> prompt) const {
  return min64(unshifted, std::ranges::mismatch(tokens, prompt).in1 - tokens.begin());
}

OutsideSession::OutsideSession(Engine& engine, const SessionLimits& limits, bool watched,
                               bool lends)
    : engine_(engine), limits_(limits), lends_(lends), sequences_(limits.sequences) {
  engine.start(limits, watched);
}

int64_t OutsideSession::batch() const {
  return engine_.has("cache") ? limits_.batch : limits_.context * limits_.sequences;
}

void OutsideSession::evaluate(std::span<const BatchToken> batch) {
  std::vector<TraceRow> rows;
  std::vector<bool> outputs;
  for (const BatchToken& entry : batch) {
    std::vector<Token>& tokens = sequences_.at(entry.sequence).tokens;
    rows.push_back({entry.sequence, static_cast<int32_t>(tokens.size()), entry.token});
    outputs.push_back(entry.output);
    tokens.push_back(entry.token);
  }
  last_ = engine_.evaluate(rows, outputs, watch_);
  logits_.clear();
  for (int64_t token = 0; token < std::ssize(batch); ++token) {
    if (outputs[token]) {
      const std::span<const float> row = last_.nodes.back().values(token);
      logits_.insert(logits_.end(), row.begin(), row.end());
    }
  }
}

std::span<const float> OutsideSession::logits(int64_t output) const {
  return std::span(logits_).subspan(output * engine_.vocabulary(), engine_.vocabulary());
}

int64_t OutsideSession::reuse_prefix(int32_t sequence, std::span<const Token> prompt) {
  clear(sequence);
  prompt = prompt.first(prompt.size() - 1);  // The rest must yield logits.
  const auto shared = [&](const Content& content) { return content.shared_with(prompt); };
  const auto live = std::ranges::max_element(sequences_, {}, shared);
  if (shared(*live) > 0) {
    save_as(static_cast<int32_t>(live - sequences_.begin()), "lent");
  }
  const auto best =
      std::ranges::max_element(saved_, {}, [&](const auto& entry) { return shared(entry.second); });
  const int64_t length = best == saved_.end() ? 0 : shared(best->second);
  if (length > 0) {
    restore_from(sequence, best->first);
    truncate(sequence, length);
  }
  return length;
}

void OutsideSession::truncate(int32_t sequence, int64_t length) {
  Content& content = sequences_.at(sequence);
  if (engine_.has("cache") && length < std::ssize(content.tokens)) {
    engine_.act("truncate", sequence, {{"length", length}});
  }
  content.tokens.resize(length);
  content.unshifted = length <= content.unshifted ? INT64_MAX : content.unshifted;
}

void OutsideSession::save_as(int32_t sequence, const std::string& name) {
  engine_.act("save", sequence, {{"name", name}});
  saved_[name] = sequences_.at(sequence);
}

void OutsideSession::restore_from(int32_t sequence, const std::string& name) {
  truncate(sequence, 0);
  engine_.act("restore", sequence, {{"name", name}});
  sequences_.at(sequence) = saved_.at(name);
}

void OutsideSession::save(int32_t sequence) {
  save_as(sequence, "saved");
}

void OutsideSession::restore(int32_t sequence) {
  restore_from(sequence, "saved");
}

void OutsideSession::shift(int32_t sequence, int64_t keep, int64_t discard) {
  engine_.act("shift", sequence, {{"keep", keep}, {"discard", discard}});
  Content& content = sequences_.at(sequence);
  content.tokens.erase(content.tokens.begin() + keep, content.tokens.begin() + keep + discard);
  content.unshifted = min64(content.unshifted, keep);
}

void OutsideSession::clear(int32_t sequence) {
  if (lends_ && !sequences_.at(sequence).tokens.empty()) {
    save_as(sequence, fmt::format("finished-{}", sequence));
  }
  truncate(sequence, 0);
}

}  // namespace lockstep
