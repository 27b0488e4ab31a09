#include "harness/scenarios/player.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "engine/math/row_digest.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"

namespace lockstep {

using enum Action::Kind;

SessionLimits limits_of(const Script& script, int64_t batch) {
  int64_t outputs = 1;
  for (const Action& action : script.actions) {
    outputs = max64(outputs, std::ranges::count(action.tokens, true, &ScriptToken::output));
  }
  batch = min64(batch, script.widest());
  return {batch, min64(batch, outputs), script.context, script.slots};
}

Player::Player(Model& model, Runtime& runtime, const Script& script, int64_t batch,
               const NodeFilter& kept)
    : script_(script),
      pool_(runtime.pool()),
      own_(std::make_unique<OwnStage>(model, runtime, limits_of(script, batch), kept)),
      stage_(*own_),
      slots_(script.slots),
      total_(script.tokens()) {}

Player::Player(Stage& stage, ThreadPool& pool, const Script& script)
    : script_(script), pool_(pool), stage_(stage), slots_(script.slots), total_(script.tokens()) {}

double Player::progress() const {
  return static_cast<double>(begun_ - std::ssize(rest_)) / static_cast<double>(total_);
}

bool Player::advance() {
  const bool begins = rest_.empty();
  if (begins && next_ == script_.actions.size()) {
    return false;
  }
  if (begins) {
    rest_ = script_.actions[next_++].tokens;
    begun_ += std::ssize(rest_);
  }
  rows_.clear();
  outputs_.clear();
  was_event_ = false;
  const Stopwatch stopwatch;
  try {
    if (begins && action().kind != kEvaluate) {
      act(action());
    } else {
      evaluate();
    }
  } catch (const InputError& error) {
    // A script keeps to its limits, so this is the session's fault and not the user's.
    throw std::runtime_error(fmt::format("the session refused a sound call: {}", error.what()));
  }
  seconds_ += stopwatch.seconds();
  draw();
  ++moves_;
  heartbeat();
  return true;
}

void Player::act(const Action& action) {
  Slot& slot = slots_[action.slot];
  const int32_t before = slot.length;
  was_event_ = action.kind == kRestore || action.kind == kShift;
  if (action.kind == kReuse) {
    std::vector<Token> prompt(rest_.size());
    std::ranges::transform(rest_, prompt.begin(), &ScriptToken::token);
    reused_ = stage_.reuse_prefix(action.slot, prompt);
    slot.length = static_cast<int32_t>(std::clamp<int64_t>(reused_, 0, std::ssize(prompt) - 1));
    rest_ = rest_.subspan(slot.length);
    was_event_ = reused_ > 0;
    if (reused_ > 0 || action.length > 0) {
      slot.last = {"hit", fmt::format("slot {} took {} of {} tokens from the cache", action.slot,
                                      reused_, prompt.size())};
    }
  } else if (action.kind == kRollback) {
    stage_.truncate(action.slot, action.length);
    slot.length = static_cast<int32_t>(action.length);
    was_event_ = slot.length < before;
    if (was_event_) {
      slot.last = {"rollback", fmt::format("slot {} was rolled back from {} tokens to {}",
                                           action.slot, before, slot.length)};
    }
  } else if (action.kind == kSave) {
    stage_.save(action.slot);
    saved_length_ = slot.length;
  } else if (action.kind == kRestore) {
    stage_.restore(action.slot);
    slot.length = saved_length_;
    slot.last = {"restore",
                 fmt::format("slot {} was restored to a length of {}", action.slot, slot.length)};
  } else if (action.kind == kShift) {
    stage_.shift(action.slot, action.length, action.discard);
    slot.length -= static_cast<int32_t>(action.discard);
    slot.last = {"shift",
                 fmt::format("slot {} was shifted by {}, keeping the first {} of {} tokens",
                             action.slot, action.discard, action.length, before)};
  } else {
    LOCKSTEP_ASSERT(action.kind == kRelease);
    stage_.clear(action.slot);
    slot = {.released = true};
  }
}

void Player::evaluate() {
  const int64_t count = min64(stage_.batch(), std::ssize(rest_));
  std::vector<BatchToken> batch;
  for (ScriptToken entry : rest_.first(count)) {
    entry.position = slots_[entry.slot].length++;
    entry.token = entry.drawn < 0 ? entry.token : completions_.at(entry.request).at(entry.drawn);
    batch.push_back({entry.token, entry.slot, entry.output});
    rows_.push_back(entry);
    if (entry.output) {
      outputs_.push_back(entry);
    }
  }
  rest_ = rest_.subspan(count);
  stage_.evaluate(batch);
}

void Player::draw() {
  std::vector<std::pair<int64_t, std::vector<Token>*>> draws;
  for (int64_t output = 0; output < std::ssize(outputs_); ++output) {
    if (outputs_[output].draws) {
      draws.emplace_back(output, &completions_[outputs_[output].request]);
    }
  }
  // A request has one token at most that draws, as its next one waits for the draw.
  pool_.for_each(std::ssize(draws), [&](int64_t index, int /*worker*/) {
    const auto& [output, completion] = draws[index];
    completion->push_back(sample(stage_.logits(output), script_.sampling, std::ssize(*completion)));
  });
}

std::span<const float> Player::logits() const {
  if (outputs_.empty()) {
    return {};
  }
  return {stage_.logits(0).data(), outputs_.size() * stage_.logits(0).size()};
}

std::vector<uint64_t> Player::logits_digests(ThreadPool& pool) const {
  std::vector<uint64_t> digests(outputs_.size());
  pool.for_each(std::ssize(digests), [&](int64_t output, int /*worker*/) {
    digests[output] = math::row_digest(stage_.logits(output));
  });
  return digests;
}

Occasion Player::occasion(int32_t slot) const {
  const std::optional<Occasion>& last = slots_[slot].last;
  return last ? *last : company(slot);
}

Occasion Player::company(int32_t slot) const {
  std::set<int32_t> present;
  std::ranges::transform(rows_, std::inserter(present, present.end()), &ScriptToken::slot);
  if (present.size() > 1) {
    return {"neighbour", fmt::format("slot {} was one of {} sequences in a batch of {} tokens",
                                     slot, present.size(), rows_.size())};
  }
  if (rows_.size() > 1) {
    return {"chunk", fmt::format("slot {} was given {} tokens at once", slot, rows_.size())};
  }
  if (slots_[slot].released) {
    return {"release", fmt::format("slot {} had served another request", slot)};
  }
  return {};
}

bool Player::has_counterpart(const ScriptToken& entry, std::span<const Token> completion) const {
  return entry.row != kNoRow &&
         (entry.drawn < 0 ||
          std::ranges::equal(std::span(completions_.at(entry.request)).first(entry.drawn + 1),
                             completion.first(entry.drawn + 1)));
}

}  // namespace lockstep
