#include "engine/inference/perplexity.h"

#include <bit>
#include <cmath>

#include "engine/base/strings.h"
#include "engine/inference/distribution.h"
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
    : tokens_(std::move(tokens)), chunk_size_(chunk_size) {
  if (chunk_size < 3) {
    refuse("a chunk needs at least 3 tokens for one to be scored, but has {}", chunk_size);
  }
  if (chunks() == 0) {
    refuse(
        "{} tokens are too few for one chunk of {} (give more text, or a smaller -c; in a case, a "
        "smaller \"chunk\")",
        with_commas(std::ssize(tokens_)), with_commas(chunk_size));
  }
  tokens_.resize((limit > 0 ? min64(limit, chunks()) : chunks()) * chunk_size);
  for (int64_t chunk = 0; bos && chunk < chunks(); ++chunk) {
    tokens_[chunk * chunk_size] = *bos;
  }
}

int64_t ChunkedText::chunks_per_batch(int64_t batch) const {
  return min64(chunks(),
               static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(batch, chunk_size_))));
}

std::vector<BatchToken> ChunkedText::schedule(int64_t first, int64_t count) const {
  std::vector<BatchToken> batch;
  for (int32_t sequence = 0; sequence < min64(count, chunks() - first); ++sequence) {
    for (int64_t position = 0; position < chunk_size_; ++position) {
      const bool scored = position >= first_scored() && position + 1 < chunk_size_;
      batch.push_back({tokens_[(first + sequence) * chunk_size_ + position], sequence, scored});
    }
  }
  return batch;
}

Perplexity measure_perplexity(Model& model, Runtime& runtime, const ChunkedText& text,
                              int64_t batch,
                              const std::function<void(const Perplexity&)>& on_chunk) {
  model.check_tokens(text.tokens());
  const int64_t group = text.chunks_per_batch(batch);
  Session session(model, runtime, limits_for(text.schedule(0, group), batch));
  Perplexity perplexity;
  for (int64_t first = 0; first < text.chunks(); first += group) {
    session.stream(text.schedule(first, group), [&](Place place, std::span<const float> logits) {
      const double loss =
          log_partition(logits) - logits[text.target(first + place.sequence, place.position)];
      if (perplexity.add(loss, text.scored_per_chunk()) && on_chunk) {
        on_chunk(perplexity);
      }
    });
    session.clear();
  }
  return perplexity;
}

}  // namespace lockstep
