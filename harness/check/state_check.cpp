#include "harness/check/state_check.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/math/row_digest.h"
#include "harness/engines/model.h"
#include "harness/trace/difference.h"

namespace lockstep {

StateTracker::StateTracker(SharedModel& model, const Script& script, const Side& side)
    : model_(model),
      states_(model.model().state_spec().recurrent),
      side_(side),
      limits_{.batch = 64, .outputs = 1, .context = script.limits(1).context, .revisits = false} {}

void StateTracker::witness(std::span<const Token> tokens, uint64_t history) {
  if (states_.empty() || seen_.contains({history, 0})) {
    return;
  }
  if (!witness_) {
    witness_ = side_.engine->open_session(model_, {limits_, {Watch::Nodes::kResults}});
  }
  if (const std::span<const Token> held = witness_->tokens(0);
      std::ranges::mismatch(held, tokens).in1 != held.end()) {
    witness_->clear(0);
  }
  std::vector<BatchToken> missing;
  for (const Token token : tokens.subspan(witness_->tokens(0).size())) {
    missing.push_back({token, 0, false});
  }
  witness_->time(missing, limits_.batch);
  Digests digests;
  inspect(*witness_, 0, history, digests);
}

std::optional<StateTracker::Fault> StateTracker::inspect(EngineSession& session, int32_t slot,
                                                         uint64_t history, Digests& digests) {
  const bool is_new = digests.empty();
  for (size_t index = 0; index < states_.size(); ++index) {
    const Tensor state = session.recurrent_state(slot, index);
    const uint64_t digest = math::row_digest(state.values<float>());
    std::string complaint;
    if (is_new) {
      digests.push_back(digest);
      complaint = compare_with_earlier(index, history, digest, state.values<float>());
    } else if (digest != digests[index]) {
      complaint = "is not the one that was stored";
    }
    if (!complaint.empty()) {
      return Fault{states_[index].node, fmt::format("the recurrent state of layer {} in slot {} {}",
                                                    states_[index].layer, slot, complaint)};
    }
  }
  return std::nullopt;
}

std::string StateTracker::compare_with_earlier(size_t index, uint64_t history, uint64_t digest,
                                               std::span<const float> values) {
  // Rounding to int8 moves the first layer's state by about 1%.
  constexpr double kSameState = 1.0 / 16;
  constexpr int64_t kSampled = 256;
  const bool exact = side_.engine->description().exact;
  Seen own{digest};
  if (!exact && states_[index].layer == 0) {
    const size_t stride = ceil_div(std::ssize(values), kSampled) | 1;
    for (size_t place = 0; place < values.size(); place += stride) {
      own.sample.push_back(values[place]);
    }
  }
  const Seen& earlier = seen_.try_emplace({history, index}, own).first->second;
  if (exact || own.sample.empty()) {
    return exact && earlier.digest != digest ? "is not what the same tokens gave before" : "";
  }
  const double apart = compare<float>(own.sample, earlier.sample).relative;
  return apart <= kSameState
             ? ""
             : fmt::format("is {:.0f}% away from what the same tokens gave before", 100 * apart);
}

}  // namespace lockstep
