#include "engine/inference/perplexity.h"

#include <bit>
#include <cmath>

#include "engine/base/strings.h"
#include "engine/math/exp64.h"

namespace lockstep {

void Mean::add(double value) {
  const double deviation = value - mean_;
  mean_ += deviation / static_cast<double>(++count_);
  squares_ += deviation * (value - mean_);
}

double Mean::standard_error() const {
  const auto count = static_cast<double>(count_);
  return count_ < 2 ? 0 : std::sqrt(squares_ / (count * (count - 1)));
}

bool Perplexity::add(double loss, int64_t per_chunk) {
  loss_.add(loss);
  chunk_loss_.add(loss);
  if (chunk_loss_.count() < per_chunk) {
    return false;
  }
  chunks_.push_back({math::exp64(chunk_loss_.value()), value()});
  chunk_loss_ = {};
  return true;
}

double Perplexity::value() const {
  return math::exp64(loss_.value());
}

ChunkedText::ChunkedText(std::vector<Token> tokens, int64_t chunk_size, std::optional<Token> bos,
                         int64_t limit)
    : tokens_(std::move(tokens)) {
  if (chunk_size < 3) {
    refuse("a chunk needs at least 3 tokens for one to be scored, but has {}", chunk_size);
  }
  const int64_t whole = std::ssize(tokens_) / chunk_size;
  if (whole == 0) {
    refuse(
        "{} tokens are too few for one chunk of {} (give more text, or a smaller -c; in a case, a "
        "smaller \"chunk\")",
        with_commas(std::ssize(tokens_)), with_commas(chunk_size));
  }
  tokens_.resize((limit > 0 ? min64(limit, whole) : whole) * chunk_size);
  while (starts_.back() < std::ssize(tokens_)) {
    tokens_[starts_.back()] = bos.value_or(tokens_[starts_.back()]);
    starts_.push_back(starts_.back() + chunk_size);
  }
}

ChunkedText::ChunkedText(std::span<const std::vector<Token>> sequences) : is_of_sequences_(true) {
  for (const std::vector<Token>& sequence : sequences) {
    tokens_.insert(tokens_.end(), sequence.begin(), sequence.end());
    starts_.push_back(std::ssize(tokens_));
  }
  if (std::ssize(tokens_) <= chunks()) {
    refuse("some sequence needs at least 2 tokens for one to be scored");
  }
}

int64_t ChunkedText::longest() const {
  int64_t longest = 0;
  for (int64_t chunk = 1; chunk < chunks(); ++chunk) {
    longest = size_of(chunk) > size_of(longest) ? chunk : longest;
  }
  return longest;
}

int64_t ChunkedText::chunks_per_batch(int64_t batch) const {
  const int64_t usual_size = std::ssize(tokens_) / chunks();
  return min64(is_of_sequences_ ? min64(chunks(), kMostPrompts) : chunks(),
               static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(batch, usual_size))));
}

std::vector<BatchToken> ChunkedText::schedule(int64_t first, int64_t count) const {
  std::vector<BatchToken> batch;
  for (int32_t sequence = 0; sequence < min64(count, chunks() - first); ++sequence) {
    const int64_t chunk = first + sequence;
    for (int64_t position = 0; position < size_of(chunk); ++position) {
      const bool scored = position >= first_scored(chunk) && target(chunk, position) >= 0;
      batch.push_back({tokens_[starts_[chunk] + position], sequence, scored || is_of_sequences_});
    }
  }
  return batch;
}

}  // namespace lockstep
