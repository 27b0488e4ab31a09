// The tokens of a model case, as units that each start from an empty cache: the chunks of a text,
// or one set of random sequences.
#pragma once

#include <optional>
#include <vector>

#include "engine/inference/perplexity.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/lexicon.h"

namespace lockstep {

/// Tokenizes as llama-perplexity does, and cuts into chunks. Errors name the input.
ChunkedText chunk_input(const Lexicon& lexicon, const ChunkedInput& input);

class Workload {
 public:
  Workload(const Lexicon& lexicon, const ModelCase& question, math::Random random);

  int64_t units() const { return text_ ? text_->chunks() : 1; }
  int64_t tokens() const { return std::ssize(text_ ? text_->tokens() : tokens_); }

  /// How many units go into the cache together, to fill batches of this size.
  int64_t units_per_batch(int64_t batch) const {
    return text_ ? text_->chunks_per_batch(batch) : 1;
  }

  /// Up to `count` units from `first` on.
  std::vector<BatchToken> schedule(int64_t first, int64_t count) const {
    return text_ ? text_->schedule(first, count) : schedule_;
  }

  /// The token that follows a place in schedule(first, ...), if this is a text.
  std::optional<Token> target(int64_t first, Place place) const;

  /// Predictions that are scored in each unit; zero if this is no text.
  int64_t scored_per_unit() const { return text_ ? text_->scored_per_chunk() : 0; }

  /// `name`, and which chunks schedule(first, count) holds if that is not all of them.
  std::string label(const std::string& name, int64_t first, int64_t count) const;

  /// Of the token ids alone.
  std::string tokens_digest() const;
  /// Of how they are cut, ordered and scored.
  std::string arrangement_digest() const;

 private:
  std::optional<ChunkedText> text_;
  std::vector<Token> tokens_;
  std::vector<BatchToken> schedule_;
};

}  // namespace lockstep
