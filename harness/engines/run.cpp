// Plays a script on the sessions of any engine.
#include "harness/engines/run.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/base/thread_pool.h"
#include "engine/math/random.h"
#include "harness/engines/engine.h"
#include "harness/engines/model.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

using enum Action::Kind;
using EventKind = ScriptEvent::Kind;

bool draws_tokens(const Script& script) {
  return std::ranges::any_of(script.actions, [](const Action& action) {
    return std::ranges::any_of(action.tokens, &ScriptToken::draws);
  });
}

class ScriptRunner {
 public:
  ScriptRunner(Engine& engine, SharedModel& model, const Script& script, int64_t batch,
               const RunRequest& request)
      : engine_(engine),
        model_(model),
        script_(script),
        batch_(batch),
        request_(request),
        total_(script.tokens()) {}

  RunSummary play() && {
    const std::vector<Script> passes = script_.passes(batch_);
    for (const Script& pass : passes) {
      SessionLimits limits = pass.limits(batch_);
      // The chunks of a text share a session, and so meet what the earlier ones left in its memory.
      for (size_t later = 1; !session_ && script_.sequences_per_pass && later < passes.size();
           ++later) {
        limits.widen(passes[later].limits(batch_));
      }
      start(pass, limits);
      if (!std::ranges::all_of(pass.actions, [&](const Action& action) { return play(action); })) {
        break;
      }
    }
    session_->summarise(summary_);
    for (auto& [request, completion] : completions_) {
      summary_.requests[request].completion = std::move(completion);
    }
    return std::move(summary_);
  }

 private:
  void start(const Script& pass, SessionLimits limits) {
    limits.context = std::max(limits.context,
                              parse_integer(engine_.setup_in_effect().get("context")).value_or(0));
    if (session_ && script_.sequences_per_pass) {
      session_->restart(limits);
    } else {
      if (pass.actions.size() > 1) {
        engine_.require(Capability::kCache);
      }
      if (session_) {
        session_->summarise(summary_);
        session_.reset();
      }
      SessionOptions options{limits,           request_.watch,   request_.capture != nullptr,
                             pass.has(kReuse), pass.has(kShift), !pass.scenario.empty()};
      options.watch.values = options.watch.values || draws_tokens(pass);
      session_ = engine_.open_session(model_, options);
    }
    step_.session = session_.get();
    step_.starts_pass = true;
    step_.slots.assign(limits.sequences, {});
    completions_.clear();
  }

  /// Returns whether to go on.
  bool play(const Action& action) {
    step_.action = &action;
    std::span<const ScriptToken> left = action.tokens;
    if (action.kind != kEvaluate) {
      timed([&] { act(action, left); });
      RunStep step = without_evaluation();
      if (!finish(step)) {
        return false;
      }
    }
    while (!left.empty()) {
      const auto batch = script_.next_batch(left, script_.is_pooled ? batch_ : session_->batch());
      left = left.subspan(batch.size());
      evaluate(batch);
      if (!finish(step_)) {
        return false;
      }
    }
    return true;
  }

  /// The session's own trace stays as it is, to be filled again.
  RunStep without_evaluation() const {
    return {.index = step_.index,
            .progress = step_.progress,
            .starts_pass = step_.starts_pass,
            .action = step_.action,
            .reused = step_.reused,
            .slots = step_.slots,
            .session = step_.session};
  }

  bool finish(const RunStep& step) {
    heartbeat();
    const bool goes_on = !request_.on_step || request_.on_step(step);
    ++step_.index;
    step_.starts_pass = false;
    return goes_on;
  }

  void timed(const std::function<void()>& call) {
    const Stopwatch stopwatch;
    try {
      call();
    } catch (const InputError& error) {
      // A script keeps to its limits, so this is the session's fault and not the user's.
      throw std::runtime_error(fmt::format("the session refused a sound call: {}", error.what()));
    }
    summary_.seconds += stopwatch.seconds();
  }

  void note_event(const Action& action, EventKind kind, std::string words, bool counts = true) {
    step_.slots[action.slot].last_event = {kind, std::move(words)};
    summary_.events += counts ? 1 : 0;
  }

  /// Takes from `left` the tokens that the cache gave.
  void reuse(const Action& action, std::span<const ScriptToken>& left) {
    std::vector<Token> prompt(left.size());
    std::ranges::transform(left, prompt.begin(), &ScriptToken::token);
    const int64_t reused = step_.reused = session_->reuse_prefix(action.slot, prompt);
    const int64_t length = std::clamp<int64_t>(reused, 0, std::ssize(prompt) - 1);
    step_.slots[action.slot].length = static_cast<int32_t>(length);
    left = left.subspan(length);
    done_ += length;
    summary_.reused += reused;
    if (reused > 0 || action.length > 0) {
      note_event(action, EventKind::kHit,
                 fmt::format("slot {} took {} of {} tokens from the cache", action.slot, reused,
                             prompt.size()),
                 reused > 0);
    }
  }

  /// Gives the tokens to evaluate again, since another engine may go back only to a checkpoint.
  /// They are part of the run, so that the layer check knows which inputs made the state.
  std::span<const ScriptToken> roll_back(const Action& action) {
    if (engine_.can(Capability::kReadableCache)) {
      session_->truncate(action.slot, action.length);
      return {};
    }
    lost_.clear();
    for (const Token token : session_->tokens(action.slot).first(action.length)) {
      lost_.push_back({action.slot, action.request, token});
    }
    session_->truncate(action.slot, action.length);
    const auto lost = std::span(lost_).subspan(session_->tokens(action.slot).size());
    total_ += std::ssize(lost);
    return lost;
  }

  void act(const Action& action, std::span<const ScriptToken>& left) {
    int32_t& length = step_.slots[action.slot].length;
    const int32_t before = length;
    if (action.kind == kReuse) {
      reuse(action, left);
    } else if (action.kind == kRollback) {
      left = roll_back(action);
      length = static_cast<int32_t>(action.length - std::ssize(left));
      if (length < before) {
        note_event(action, EventKind::kRollback,
                   fmt::format("slot {} was rolled back from {} tokens to {}", action.slot, before,
                               length));
      }
    } else if (action.kind == kSave) {
      session_->save(action.slot);
      saved_length_ = length;
    } else if (action.kind == kRestore) {
      session_->restore(action.slot);
      length = saved_length_;
      note_event(action, EventKind::kRestore,
                 fmt::format("slot {} was restored to a length of {}", action.slot, length));
    } else if (action.kind == kShift) {
      session_->shift(action.slot, action.length, action.discard);
      length -= static_cast<int32_t>(action.discard);
      note_event(action, EventKind::kShift,
                 fmt::format("slot {} was shifted by {}, keeping the first {} of {} tokens",
                             action.slot, action.discard, action.length, before));
    } else {
      LOCKSTEP_ASSERT(action.kind == kRelease);
      session_->clear(action.slot);
      step_.slots[action.slot] = {.released = true};
    }
  }

  /// A drawn token has a counterpart only in a run that drew the same completion up to it.
  uint64_t key_of(const ScriptToken& entry) const {
    if (script_.scenario.empty()) {
      return 0;
    }
    if (entry.row == kNoRow) {
      return TraceRow::kUnmatched;
    }
    uint64_t key = math::mix(entry.row + 1);
    for (int32_t index = 0; index <= entry.drawn; ++index) {
      key = math::mix(key + completions_.at(entry.request)[index] + 1);
    }
    return key;
  }

  void evaluate(std::span<const ScriptToken> tokens) {
    Trace& trace = step_.trace;
    trace.tokens.clear();
    trace.outputs.clear();
    step_.tokens.assign(tokens.begin(), tokens.end());
    std::vector<BatchToken> batch;
    for (ScriptToken& entry : step_.tokens) {
      entry.token = entry.drawn < 0 ? entry.token : completions_.at(entry.request).at(entry.drawn);
      batch.push_back({entry.token, entry.slot, entry.output});
      trace.tokens.push_back({entry.request, step_.slots[entry.slot].length++, entry.token,
                              entry.target, step_.index, key_of(entry)});
      if (entry.output) {
        trace.outputs.push_back(trace.tokens.back());
      }
    }
    done_ += std::ssize(tokens);
    step_.progress = static_cast<double>(done_) / static_cast<double>(total_);

    const std::optional<Capture> capture =
        request_.capture ? request_.capture(step_) : std::nullopt;
    timed([&] { session_->evaluate(batch, capture ? &*capture : nullptr, trace); });
    step_.differs_node_by_node = capture && session_->visit_nodes(*capture, trace);
    ++summary_.evaluations;
    summary_.tokens += std::ssize(tokens);
    take_logits();
  }

  void take_logits() {
    std::vector<std::pair<int64_t, std::vector<Token>*>> draws;
    const TracedNode* logits = step_.trace.model_output();
    int64_t output = 0;
    for (const ScriptToken& entry : step_.tokens) {
      if (!entry.output) {
        continue;
      }
      summary_.digests.push_back(logits->digests[output]);
      if (entry.row != kNoRow) {
        uint64_t& digest = summary_.requests[entry.request].logits_digest;
        digest = math::mix(digest + logits->digests[output]);
      }
      if (entry.draws) {
        draws.emplace_back(output, &completions_[entry.request]);
      }
      ++output;
    }
    // A request has one token at most that draws, as its next one waits for the draw.
    step_.drawn.resize(draws.size());
    engine_.pool().for_each(std::ssize(draws), [&](int64_t index, int /*worker*/) {
      const auto& [row, completion] = draws[index];
      step_.drawn[index] = sample(logits->row(row), script_.sampling, std::ssize(*completion));
      completion->push_back(step_.drawn[index]);
    });
  }

  Engine& engine_;
  SharedModel& model_;
  const Script& script_;
  int64_t batch_;
  const RunRequest& request_;

  std::unique_ptr<EngineSession> session_;
  RunStep step_;
  RunSummary summary_;
  std::map<int32_t, std::vector<Token>> completions_;  ///< By request.
  std::vector<ScriptToken> lost_;                      ///< Holds what roll_back() gives.
  int32_t saved_length_ = 0;
  int64_t total_;     ///< The script's tokens.
  int64_t done_ = 0;  ///< The tokens that have been evaluated or reused.
};

}  // namespace

OpResult OpResult::of_rows(std::span<const int64_t> rows) const {
  OpResult some{take_rows(values, rows), {}, {}, exact, downcast, stray_write, limit};
  for (const int64_t row : batch_sizes.empty() ? std::span<const int64_t>{} : rows) {
    some.batch_sizes.push_back(batch_sizes[row]);
  }
  return some;
}

bool Watch::keeps(const TracedNode& node) const {
  if (node.is_layer_output() && nodes != Nodes::kResults && (values || nodes == Nodes::kLayers)) {
    return true;
  }
  return (values && node.is_model_output()) || (nodes == Nodes::kAll && keep && keep(node));
}

std::string_view ScriptEvent::name() const {
  constexpr std::array<std::string_view, 8> kNames = {"none",  "hit",       "rollback", "restore",
                                                      "shift", "neighbour", "chunk",    "release"};
  return kNames[static_cast<size_t>(kind)];
}

int64_t RunStep::row_of(const TraceRow& token) const {
  const auto found = std::ranges::find(trace.tokens, token);
  return found == trace.tokens.end() ? -1 : found - trace.tokens.begin();
}

ScriptEvent RunStep::event_of(int32_t slot) const {
  const std::optional<ScriptEvent>& last = slots[slot].last_event;
  return last ? *last : batch_mates_of(slot);
}

ScriptEvent RunStep::event_of(const TraceRow& token) const {
  const int64_t row = row_of(token);
  return row < 0 || tokens.empty() ? ScriptEvent{} : event_of(tokens[row].slot);
}

ScriptEvent RunStep::batch_mates_of(int32_t slot) const {
  std::set<int32_t> present;
  std::ranges::transform(tokens, std::inserter(present, present.end()), &ScriptToken::slot);
  if (present.size() > 1) {
    return {EventKind::kNeighbour,
            fmt::format("slot {} was one of {} sequences in a batch of {} tokens", slot,
                        present.size(), tokens.size())};
  }
  if (tokens.size() > 1) {
    return {EventKind::kPromptChunk,
            fmt::format("slot {} was given {} tokens at once", slot, tokens.size())};
  }
  if (slots[slot].released) {
    return {EventKind::kRelease, fmt::format("slot {} had served another request", slot)};
  }
  return {};
}

RunSummary Engine::run(SharedModel& model, const Script& script, int64_t batch,
                       const RunRequest& request) {
  if (script.backward) {
    require(Capability::kGradients);
  }
  if (model.embeds() && !script.scenario.empty()) {
    throw Unsupported("an embedding model has no cache, and so no scenarios");
  }
  LOCKSTEP_ASSERT(script.backward || script.is_pooled == model.embeds());
  return ScriptRunner(*this, model, script, batch, request).play();
}

}  // namespace lockstep
