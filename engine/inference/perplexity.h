// Perplexity as llama-perplexity defines it: chunks that do not overlap, each in a fresh cache,
// with the predictions of each chunk's second half scored.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/session.h"

namespace lockstep {

/// The mean of a sample and its standard error, by Welford's updates.
class Mean {
 public:
  void add(double value);

  int64_t count() const { return count_; }
  double value() const { return mean_; }
  double standard_error() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;  ///< Of the deviations from the mean.
};

class Perplexity {
 public:
  struct Chunk {
    double alone;
    double running;  ///< Of this chunk and those before it.
  };

  /// Adds a negative log-likelihood, and says whether that completed a chunk of `per_chunk`.
  bool add(double loss, int64_t per_chunk);

  double value() const;
  double standard_error() const { return value() * loss_.standard_error(); }
  int64_t predictions() const { return loss_.count(); }
  const std::vector<Chunk>& chunks() const { return chunks_; }

 private:
  Mean loss_;
  Mean chunk_loss_;
  std::vector<Chunk> chunks_;
};

/// No more prompts than this share a cache, which is the most that llama.cpp takes.
inline constexpr int64_t kMostPrompts = 256;

class ChunkedText {
 public:
  /// Keeps whole chunks, at most `limit` unless that is zero. `bos` replaces the first token of
  /// each. Throws an InputError if there is not one.
  ChunkedText(std::vector<Token> tokens, int64_t chunk_size, std::optional<Token> bos,
              int64_t limit = 0);

  /// Each sequence is a chunk, with logits for every token, and all but its last are scored.
  /// Throws an InputError if none has two tokens.
  explicit ChunkedText(std::span<const std::vector<Token>> sequences);

  int64_t chunks() const { return std::ssize(starts_) - 1; }
  int64_t size_of(int64_t chunk) const { return starts_[chunk + 1] - starts_[chunk]; }
  /// The first of the longest chunks.
  int64_t longest() const;
  std::span<const Token> tokens() const { return tokens_; }
  bool is_of_sequences() const { return is_of_sequences_; }

  /// Positions from here to the last but one are scored.
  int64_t first_scored(int64_t chunk) const { return is_of_sequences_ ? 0 : size_of(chunk) / 2; }
  int64_t scored_in(int64_t chunk) const { return size_of(chunk) - 1 - first_scored(chunk); }

  /// The token that a position should predict; -1 for the last.
  Token target(int64_t chunk, int64_t position) const {
    return position + 1 < size_of(chunk) ? tokens_[starts_[chunk] + position + 1] : -1;
  }

  /// How many chunks go into the cache together to fill one batch: a power of two, so that the
  /// groups of different batch sizes nest.
  int64_t chunks_per_batch(int64_t batch) const;

  /// Up to `count` chunks from `first` on, one after another, as sequences 0, 1, ...
  std::vector<BatchToken> schedule(int64_t first, int64_t count) const;

 private:
  std::vector<Token> tokens_;
  std::vector<int64_t> starts_ = {0};  ///< Of each chunk, and then the end of the last.
  bool is_of_sequences_ = false;
};

}  // namespace lockstep
