// A model, a plan and a KV cache: evaluates batches of tokens from several sequences.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/checkpoints.h"
#include "engine/inference/kv_cache.h"
#include "engine/inference/recurrent_cache.h"
#include "engine/inference/saved_sequence.h"
#include "engine/models/model.h"
#include "engine/runtime/executor.h"

namespace lockstep {

/// The most that a session will be asked for. Memory is reserved for it once.
struct SessionLimits {
  int64_t batch = 512;    ///< Tokens in an evaluation.
  int64_t outputs = 512;  ///< Those of them whose logits are wanted.
  int64_t context = 512;  ///< Positions in a sequence.
  int64_t sequences = 1;
  /// Whether sequences may do more than grow and be cleared. If not, a layer with a window keeps
  /// only the pages that it can see.
  bool revisits = true;
  // These two matter only to a model with recurrent state.
  /// The memory for checkpoints, in a session that revisits.
  int64_t checkpoint_bytes = int64_t{1} << 30;
  /// Whether reevaluate() may be called. Each evaluation then first copies the states that it
  /// changes.
  bool reevaluates = false;

  /// Raises each limit to that of `other`.
  void widen(const SessionLimits& other);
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

  /// The plan's, with the checkpoints.
  Footprint footprint() const;

  /// For every evaluation from now on, or null for none.
  void set_tap(Tap* tap) { executor_.set_tap(tap); }

  /// One evaluation, which reserves no memory. Bad input throws, and leaves the cache as it was.
  /// An encoder takes whole sequences, one after another, each with an output at its last token.
  void evaluate(std::span<const BatchToken> batch);

  /// The last evaluation once more, a node at a time. It writes the same cells and logits, so no
  /// sequence may have changed since.
  void reevaluate(Observer& observer);

  /// Evaluates any number of tokens in full batches, and hands on the logits as they come.
  void stream(std::span<const BatchToken> tokens, const LogitsSink& sink);

  /// The rows of the current or last evaluation, for kTokens or kOutputs.
  std::span<const Place> places(Symbol rows) const {
    return rows == kOutputs ? output_places_ : token_places_;
  }

  /// Of the last evaluation's `output`th token that wanted them; or an encoder's embedding.
  std::span<const float> logits(int64_t output) const;

  // The state of sequences (docs/reference/state.md). Bad input throws, and leaves the cache as it
  // was. The first call that touches cells reserves a small buffer on each device. To rebuild a
  // recurrent state, truncate() and reuse_prefix() replay tokens from a checkpoint. The last
  // evaluation's places and logits are then gone.

  int64_t length(int32_t sequence) const { return std::ssize(tokens(sequence)); }
  /// Those that its cells stand for. Valid until the sequence changes.
  std::span<const Token> tokens(int32_t sequence) const;

  /// Finishes a sequence, which is then empty. Its pages serve reuse_prefix() until others need
  /// them: free pages go first, then those idle longest, from the end of their sequence.
  void clear(int32_t sequence);
  /// Empties every sequence, and forgets every prefix.
  void clear();

  /// Keeps the first `length` positions. The rest are forgotten, but for pages that others share.
  void truncate(int32_t sequence, int64_t length);

  /// Clears a sequence, then gives it the longest prefix of `prompt` that the cache holds, from any
  /// sequence, live or finished. Returns its length, which is less than that of `prompt`, so that
  /// the rest yields logits. `prompt` must fit the context.
  int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt);

  SavedSequence save(int32_t sequence);
  /// Clears a sequence, then gives it that content, from any session of the same model. It serves
  /// prefixes like any other, unless a bounded backend made it and this session is exact.
  void restore(int32_t sequence, const SavedSequence& saved);

  /// Drops positions [keep, keep + discard), moves the later ones down and rotates their keys. From
  /// `keep` on, the sequence never serves a prefix again; the cells before are untouched, and do.
  /// With nothing to drop or nothing to move, it is a truncation. Refused without RoPE, or
  /// with recurrent state.
  void shift(int32_t sequence, int64_t keep, int64_t discard);
  /// Whether it holds a cell that a shift has moved.
  bool shifted(int32_t sequence) const;

  /// F32 [length, heads, head_dim], with the sizes that the layer's KvState declares.
  Tensor keys(int32_t sequence, int layer) { return floats(sequence, layer, KvCache::kKeys); }
  Tensor values(int32_t sequence, int layer) { return floats(sequence, layer, KvCache::kValues); }
  /// `index` is into StateSpec::recurrent. It is zeros in an empty sequence.
  Tensor recurrent_state(int32_t sequence, size_t index);
  /// The tokens that have been evaluated again to rebuild recurrent states.
  int64_t replayed_tokens() const { return replayed_tokens_; }

 private:
  int32_t* input(ValueId value) { return executor_.input<int32_t>(value); }
  void complete_inputs(int64_t tokens, int64_t outputs);
  void keep_states_before_batch();
  void take_checkpoint(int32_t sequence, Checkpoints::Kind kind);
  void finish(int32_t sequence);
  void rebuild_state(int32_t sequence);
  void replay(int32_t sequence, int64_t first);
  // The entries of `states_` that follow those of the sequences.
  int64_t entry_of_checkpoint(int64_t index) const { return limits_.sequences + index; }
  int64_t entry_before_batch(int32_t sequence) const {
    return entry_of_checkpoint(checkpoints_.count()) + sequence;
  }
  void check(std::span<const BatchToken> batch);
  void check_whole(std::span<const BatchToken> batch) const;
  void check_sequence(int32_t sequence) const;
  void check_fits(std::string_view what, int64_t count) const;
  KvCache& cache();
  const ModelIdentity& identity();
  Tensor floats(int32_t sequence, int layer, KvCache::Part part);

  Model& model_;
  Runtime& runtime_;
  SessionLimits limits_;
  Executor executor_;  ///< Before the page table: a cache too large for memory fails here.
  PageTable pages_;
  Checkpoints checkpoints_;
  RecurrentCache states_;
  int64_t replayed_tokens_ = 0;
  std::optional<KvCache> cache_;
  std::optional<ModelIdentity> identity_;
  std::vector<Place> token_places_;
  std::vector<Place> output_places_;
  std::vector<int64_t> growth_;  ///< Of each sequence in the batch that was checked last.
};

/// Throws an InputError for a model whose sequences cannot be shifted.
void check_shiftable(const Model& model);

/// The smallest limits under which `tokens` can be streamed into an empty cache, `batch` at a time.
SessionLimits limits_for(std::span<const BatchToken> tokens, int64_t batch);

}  // namespace lockstep
