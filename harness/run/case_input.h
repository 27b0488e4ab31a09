// What a case gives an engine to run, and how results and goldens identify that.
#pragma once

#include "engine/inference/perplexity.h"
#include "harness/engines/engines.h"
#include "harness/engines/workload.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

/// For an embedding model, each line of a text is a prompt.
ChunkedInput as_read_by(const ModelInfo& model, ChunkedInput input);

/// One sequence for a text or a list of tokens, and one for each prompt. Text is tokenized with its
/// special tokens. Errors name the input.
std::vector<std::vector<Token>> sequences_of(const ModelInfo& model, const ChunkedInput& input);

/// Tokenizes as llama-perplexity does, and cuts into chunks. Errors name the input.
ChunkedText chunk_input(const ModelInfo& model, const ChunkedInput& input);

/// Up to `count` chunks from `first` on, with the targets of the tokens that are scored.
Script script_of(const std::shared_ptr<const ChunkedText>& text, int64_t first, int64_t count);

class CaseInput {
 public:
  /// `setups` are those that will run it. `test_case` outlives it, and it outlives its workloads.
  CaseInput(const Case& test_case, int64_t seed, Engines& engines, std::span<const Setup> setups);

  /// No batch is larger.
  int64_t widest() const;
  int64_t batch_multiple() const;

  /// A long text is run a window of chunks at a time. Any other input counts as one chunk.
  int64_t chunks() const { return is_chunked() ? text_->chunks() : 1; }
  /// The first that has every position of the input.
  int64_t longest_chunk() const { return is_chunked() ? text_->longest() : 0; }
  /// How many go into the cache together, to fill batches of this size.
  int64_t chunks_per_batch(int64_t batch) const {
    return is_chunked() ? text_->chunks_per_batch(batch) : 1;
  }
  bool embeds() const { return is_chunked() && model_->embeds(); }
  /// Throws an InputError if each input of an embedding model is alone in a batch of this size,
  /// since all smaller sizes then run alike.
  void expect_shared_batch(int64_t batch) const;
  bool has_perplexity() const { return is_chunked() && !model_->embeds(); }
  /// Predictions that count for perplexity.
  int64_t scored_in(int64_t chunk) const { return text_->scored_in(chunk); }

  /// Up to `count` chunks from `first` on.
  Workload window(int64_t first, int64_t count) const;
  /// Of a scenario: the run that its window is compared with.
  const std::optional<Workload>& plain() const { return plain_; }

  struct Identity {
    std::string digest;
    std::optional<ModelInput> model;
  };
  Identity identify(ThreadPool& pool) const;

 private:
  bool is_chunked() const { return text_ && !whole_.script->backward; }
  ModelInput describe_model(ThreadPool& pool) const;
  std::string arrangement() const;

  const Case& case_;
  std::unique_ptr<SharedModel> model_;
  std::shared_ptr<const ChunkedText> text_;
  Workload whole_;  ///< Of a chunked text, only its first chunk.
  std::optional<Workload> plain_;
};

}  // namespace lockstep
