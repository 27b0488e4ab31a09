// A model, a plan and a KV cache: evaluates batches of tokens from several sequences.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/inference/page_table.h"
#include "engine/models/model.h"
#include "engine/runtime/executor.h"

namespace lockstep {

/// The most that a session will be asked for. Memory is reserved for it once.
struct SessionLimits {
  int64_t batch = 512;    ///< Tokens in an evaluation.
  int64_t outputs = 512;  ///< Those of them whose logits are wanted.
  int64_t context = 512;  ///< Positions in a sequence.
  int64_t sequences = 1;
};

/// A token takes the next position of its sequence.
struct BatchToken {
  Token token;
  int32_t sequence = 0;
  bool output = true;
};

/// Which token a row stands for.
struct Place {
  int32_t sequence;
  int32_t position;
};

using LogitsSink = std::function<void(Place, std::span<const float> logits)>;

class Session {
 public:
  /// `model` and `runtime` outlive the session. Fusion elides no node that is `kept`.
  Session(Model& model, Runtime& runtime, const SessionLimits& limits, const NodeFilter& kept = {});

  const SessionLimits& limits() const { return limits_; }
  const Plan& plan() const { return executor_.plan(); }

  /// For every evaluation from now on, or null for none.
  void set_tap(Tap* tap) { executor_.set_tap(tap); }

  /// One evaluation, which reserves no memory. Bad input throws, and leaves the cache as it was.
  void evaluate(std::span<const BatchToken> batch);

  /// The last evaluation once more, a node at a time. It writes the same cells and logits.
  void reevaluate(Observer& observer) { executor_.rerun(observer); }

  /// Evaluates any number of tokens in full batches, and hands on the logits as they come.
  void stream(std::span<const BatchToken> tokens, const LogitsSink& sink);

  /// The rows of the current or last evaluation, for kTokens or kOutputs.
  std::span<const Place> places(Symbol rows) const {
    return rows == kOutputs ? output_places_ : token_places_;
  }

  /// Of the last evaluation's `output`th token that wanted them.
  std::span<const float> logits(int64_t output) const;

  int64_t length(int32_t sequence) const { return pages_.length(sequence); }
  void clear(int32_t sequence) { pages_.clear(sequence); }
  /// Every sequence.
  void clear();

 private:
  void check(std::span<const BatchToken> batch);

  Model& model_;
  SessionLimits limits_;
  PageTable pages_;
  Executor executor_;
  std::vector<Place> token_places_;
  std::vector<Place> output_places_;
  std::vector<int64_t> growth_;  ///< Of each sequence in the batch being checked.
};

/// The smallest limits under which `tokens` can be streamed into an empty cache, `batch` at a time.
SessionLimits limits_for(std::span<const BatchToken> tokens, int64_t batch);

}  // namespace lockstep
