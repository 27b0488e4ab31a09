#include "harness/run/workload.h"

#include <algorithm>

#include "harness/measure/fingerprint.h"

namespace lockstep {
namespace {

/// With sparse outputs, a third of the tokens want logits, and the last always does.
std::vector<BatchToken> random_schedule(const RandomSequences& input, int64_t vocabulary,
                                        math::Random& random) {
  std::vector<BatchToken> schedule;
  for (int32_t sequence = 0; sequence < std::ssize(input.lengths); ++sequence) {
    for (int64_t position = 0; position < input.lengths[sequence]; ++position) {
      const auto token = static_cast<Token>(random.below(vocabulary));
      schedule.push_back({token, sequence, !input.sparse_outputs || random.below(3) == 0});
    }
  }
  for (int64_t left = std::ssize(schedule); input.interleaved && left > 1; --left) {
    std::swap(schedule[left - 1], schedule[random.below(left)]);
  }
  schedule.back().output = true;
  return schedule;
}

}  // namespace

ChunkedText chunk_input(const Lexicon& lexicon, const ChunkedInput& input) {
  with_context("the chunk size (--ctx-size)", [&] { lexicon.check_length(input.chunk); });
  if (const auto* tokens = std::get_if<std::vector<Token>>(&input.content)) {
    return with_context(input.name, [&] {
      lexicon.check_tokens(*tokens);
      return ChunkedText(*tokens, input.chunk, {}, input.chunks);
    });
  }
  lexicon.encode("", false);  // A tokenizer that is refused is no fault of the input's.
  return with_context(input.name, [&] {
    EncodedText text = lexicon.encode(std::get<std::string>(input.content), false);
    lexicon.check_tokens(text.ids);
    return ChunkedText(std::move(text.ids), input.chunk, text.bos, input.chunks);
  });
}

Workload::Workload(const Lexicon& lexicon, const ModelCase& question, math::Random random) {
  if (const auto* chunked = std::get_if<ChunkedInput>(&question.input)) {
    text_ = chunk_input(lexicon, *chunked);
    return;
  }
  const auto& sequences = std::get<RandomSequences>(question.input);
  lexicon.check_length(*std::ranges::max_element(sequences.lengths));
  schedule_ = random_schedule(sequences, lexicon.vocabulary, random);
  std::ranges::transform(schedule_, std::back_inserter(tokens_), &BatchToken::token);
}

std::optional<Token> Workload::target(int64_t first, Place place) const {
  if (!text_) {
    return std::nullopt;
  }
  return text_->target(first + place.sequence, place.position);
}

std::string Workload::label(const std::string& name, int64_t first, int64_t count) const {
  if (units() <= count) {
    return name;
  }
  const int64_t last = min64(first + count, units());
  return last == first + 1
             ? fmt::format("{}, chunk {} of {}", name, last, units())
             : fmt::format("{}, chunks {} to {} of {}", name, first + 1, last, units());
}

std::string Workload::tokens_digest() const {
  return short_digest(Digest().add_values<Token>(text_ ? text_->tokens() : tokens_).hex());
}

std::string Workload::arrangement_digest() const {
  std::vector<int32_t> marks;
  for (const BatchToken& entry : schedule(0, 1)) {
    marks.push_back(2 * entry.sequence + (entry.output ? 1 : 0));
  }
  return short_digest(Digest().add_values<int32_t>(marks).hex());
}

}  // namespace lockstep
