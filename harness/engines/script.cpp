#include "harness/engines/script.h"

#include <algorithm>
#include <map>

#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/training/gradient_graph.h"
#include "harness/trace/trace.h"

namespace lockstep {
namespace {

using enum Action::Kind;

/// The most outputs in a batch of an action. A hit decides where the batches of a kReuse start.
int64_t most_outputs(const Action& action, int64_t batch) {
  const int64_t span = action.kind == kReuse ? std::ssize(action.tokens) : batch;
  int64_t most = 0;
  int64_t outputs = 0;
  for (int64_t index = 0; index < std::ssize(action.tokens); ++index) {
    outputs = (index % span == 0 ? 0 : outputs) + (action.tokens[index].output ? 1 : 0);
    most = std::max(most, outputs);
  }
  return std::min(most, batch);
}

}  // namespace

Script Script::of(std::span<const BatchToken> tokens) {
  Action action;
  for (const BatchToken& entry : tokens) {
    action.tokens.push_back({entry.sequence, entry.sequence, entry.token, entry.output});
  }
  return {{std::move(action)}};
}

int64_t Script::tokens() const {
  if (backward) {
    const std::vector<Sequence> all = sequences();
    return std::ssize(all) * longest_of(all);
  }
  int64_t count = 0;
  for (const Action& action : actions) {
    count += std::ssize(action.tokens);
  }
  return count;
}

int64_t Script::widest() const {
  int64_t widest = backward ? tokens() : 1;
  for (const Action& action : actions) {
    widest = max64(widest, std::ssize(action.tokens));
  }
  return widest;
}

int64_t Script::batch_multiple() const {
  if (!backward) {
    return is_pooled && !sequences_per_pass && sequences().size() == 1 ? tokens() : 1;
  }
  return backward->gradients == GradientsOf::kWeights ? tokens() : longest_of(sequences());
}

bool Script::has(Action::Kind kind) const {
  return std::ranges::find(actions, kind, &Action::kind) != actions.end();
}

std::vector<std::vector<Token>> Script::sequences() const {
  std::vector<std::vector<Token>> all;
  for (const ScriptToken& entry : actions.front().tokens) {
    all.resize(max64(std::ssize(all), entry.slot + 1));
    all[entry.slot].push_back(entry.token);
  }
  return all;
}

Script Script::pooled() const {
  Script script = *this;
  script.is_pooled = true;
  std::vector<ScriptToken>& tokens = script.actions.front().tokens;
  std::ranges::stable_sort(tokens, {}, &ScriptToken::slot);
  for (size_t index = 0; index < tokens.size(); ++index) {
    tokens[index].output =
        index + 1 == tokens.size() || tokens[index + 1].slot != tokens[index].slot;
    tokens[index].target = -1;
  }
  return script;
}

std::span<const ScriptToken> Script::next_batch(std::span<const ScriptToken> left,
                                                int64_t batch) const {
  if (!is_pooled) {
    return left.first(min64(batch, std::ssize(left)));
  }
  int64_t whole = 0;
  for (int64_t index = 0; index < std::ssize(left) && (index < batch || whole == 0); ++index) {
    whole = left[index].output ? index + 1 : whole;
  }
  return left.first(whole);
}

std::vector<Script> Script::passes(int64_t batch) const {
  const Script blank{.sampling = sampling, .scenario = scenario, .is_pooled = is_pooled};
  std::vector<Script> all = {blank};
  if (!sequences_per_pass) {
    for (const Action& action : actions) {
      action.kind == kRestart ? all.push_back(blank) : all.back().actions.push_back(action);
    }
    return all;
  }
  const int64_t group = sequences_per_pass(batch);
  for (ScriptToken entry : actions.front().tokens) {
    const int64_t pass = entry.slot / group;
    all.resize(max64(std::ssize(all), pass + 1), blank);
    all[pass].actions.resize(1);
    entry.slot = static_cast<int32_t>(entry.slot % group);
    all[pass].actions.front().tokens.push_back(entry);
  }
  return all;
}

SessionLimits Script::limits(int64_t batch) const {
  SessionLimits limits{.batch = std::min(batch, widest()), .outputs = 1, .context = 1};
  std::map<int32_t, int64_t> lengths;
  int64_t saved = 0;
  for (const Action& action : actions) {
    int64_t& length = lengths[action.slot];
    if (action.kind == kSave) {
      saved = length;
    } else if (action.kind == kShift) {
      length -= action.discard;
    } else if (action.kind == kRollback) {
      length = action.length;
    } else if (action.kind != kEvaluate) {
      length = action.kind == kRestore ? saved : 0;
    }
    for (const ScriptToken& entry : action.tokens) {
      limits.context = std::max(limits.context, ++lengths[entry.slot]);
    }
    limits.outputs = std::max(limits.outputs, most_outputs(action, limits.batch));
  }
  limits.sequences = lengths.rbegin()->first + 1;
  limits.revisits = !scenario.empty();
  if (is_pooled) {
    limits.batch = std::max(limits.batch, limits.context);
    limits.outputs = limits.sequences;
  }
  return limits;
}

std::string Script::digest() const {
  Digest digest;
  digest.add(fmt::format("{},{},{},{},{}", sampling.temperature, sampling.top_k, sampling.top_p,
                         sampling.min_p, sampling.seed));
  for (const Action& action : actions) {
    std::vector<int64_t> marks = {static_cast<int64_t>(action.kind), action.slot, action.length,
                                  action.discard, std::ssize(action.tokens)};
    for (const ScriptToken& entry : action.tokens) {
      marks.insert(marks.end(), {entry.slot, entry.token, entry.drawn, entry.output ? 1 : 0});
    }
    digest.add_values<int64_t>(marks);
  }
  return short_digest(digest.hex());
}

}  // namespace lockstep
