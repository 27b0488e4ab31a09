#include "engine/inference/session.h"

#include <algorithm>

#include "engine/backends/cpu/device.h"
#include "engine/base/portable.h"

namespace lockstep {
namespace {

SessionLimits checked(const SessionLimits& limits, const Model& model) {
  if (std::min({limits.batch, limits.outputs, limits.context, limits.sequences}) < 1) {
    refuse("a session needs at least one token, output, position and sequence");
  }
  model.check_length(limits.context);
  return limits;
}

Counts capacity_of(const SessionLimits& limits, const PageTable& pages) {
  return {.tokens = limits.batch,
          .outputs = std::min(limits.outputs, limits.batch),
          .pages = pages.pages(),
          .sequences = pages.sequences(),
          .blocks = pages.blocks()};
}

}  // namespace

Session::Session(Model& model, Runtime& runtime, const SessionLimits& limits,
                 const NodeFilter& kept)
    : model_(model),
      limits_(checked(limits, model)),
      pages_(limits.sequences, limits.context),
      executor_(
          make_plan(model.graph(), capacity_of(limits, pages_), runtime, *cpu::host_device(), kept),
          runtime, model.weights()),
      growth_(limits.sequences) {
  token_places_.reserve(limits.batch);
  output_places_.reserve(limits.batch);
}

void Session::check(std::span<const BatchToken> batch) {
  const int64_t outputs = std::ranges::count(batch, true, &BatchToken::output);
  if (std::ssize(batch) > limits_.batch || outputs > limits_.outputs) {
    refuse("a batch of {} tokens and {} outputs passes the session's limits of {} and {}",
           batch.size(), outputs, limits_.batch, limits_.outputs);
  }
  std::ranges::fill(growth_, 0);
  for (const BatchToken& entry : batch) {
    model_.check_tokens({&entry.token, 1});
    if (entry.sequence < 0 || entry.sequence >= limits_.sequences) {
      refuse("sequence {} is not among the session's {}", entry.sequence, limits_.sequences);
    }
    if (pages_.length(entry.sequence) + ++growth_[entry.sequence] > limits_.context) {
      refuse("sequence {} would pass the session's context of {}", entry.sequence, limits_.context);
    }
  }
}

void Session::evaluate(std::span<const BatchToken> batch) {
  check(batch);
  const ModelInputs& inputs = model_.inputs();
  const auto input = [&](ValueId value) { return executor_.input<int32_t>(value); };
  token_places_.clear();
  output_places_.clear();
  for (size_t row = 0; row < batch.size(); ++row) {
    const Place place{batch[row].sequence,
                      static_cast<int32_t>(pages_.length(batch[row].sequence))};
    input(inputs.tokens)[row] = batch[row].token;
    input(inputs.positions)[row] = place.position;
    input(inputs.sequences)[row] = place.sequence;
    input(inputs.cells)[row] = pages_.append(place.sequence);
    token_places_.push_back(place);
    if (batch[row].output) {
      input(inputs.output_rows)[output_places_.size()] = static_cast<int32_t>(row);
      output_places_.push_back(place);
    }
  }
  std::ranges::copy(pages_.entries(), input(inputs.page_table));
  executor_.run(std::ssize(token_places_), std::ssize(output_places_));
}

void Session::stream(std::span<const BatchToken> tokens, const LogitsSink& sink) {
  for (int64_t first = 0; first < std::ssize(tokens); first += limits_.batch) {
    evaluate(tokens.subspan(first, smaller(limits_.batch, std::ssize(tokens) - first)));
    for (int64_t output = 0; output < std::ssize(output_places_); ++output) {
      sink(output_places_[output], logits(output));
    }
  }
}

std::span<const float> Session::logits(int64_t output) const {
  LOCKSTEP_ASSERT(output >= 0 && output < std::ssize(output_places_));
  const int64_t vocabulary = model_.config().vocabulary;
  return {executor_.output() + output * vocabulary, static_cast<size_t>(vocabulary)};
}

void Session::clear() {
  for (int32_t sequence = 0; sequence < limits_.sequences; ++sequence) {
    clear(sequence);
  }
}

SessionLimits limits_for(std::span<const BatchToken> tokens, int64_t batch) {
  SessionLimits limits{.batch = smaller(batch, std::ssize(tokens)), .outputs = 1, .context = 1};
  std::vector<int64_t> lengths(1);
  int64_t outputs = 0;
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const BatchToken& entry = tokens[index];
    lengths.resize(larger(std::ssize(lengths), entry.sequence + 1));
    limits.context = larger(limits.context, ++lengths[entry.sequence]);
    outputs = (index % batch == 0 ? 0 : outputs) + (entry.output ? 1 : 0);
    limits.outputs = larger(limits.outputs, outputs);
  }
  limits.sequences = std::ssize(lengths);
  return limits;
}

}  // namespace lockstep
