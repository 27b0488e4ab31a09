#include "harness/scenarios/scorekeeper.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "harness/measure/fingerprint.h"

namespace lockstep {
namespace {

using enum Action::Kind;

std::span<const float> row_of(const std::vector<float>& values, int64_t row, int64_t width) {
  return std::span(values).subspan(row * width, width);
}

void append(std::vector<float>& values, std::span<const float> more) {
  values.insert(values.end(), more.begin(), more.end());
}

/// About the relative difference, but cheaper. It is never NaN, and zero only for the same bytes.
double distance(std::span<const float> ours, std::span<const float> theirs) {
  if (std::memcmp(ours.data(), theirs.data(), ours.size_bytes()) == 0) {
    return 0;
  }
  double apart = std::numeric_limits<float>::min();
  double size = 0;
  for (size_t index = 0; index < ours.size(); ++index) {
    apart += std::abs(ours[index] - theirs[index]);
    size += std::abs(theirs[index]);
  }
  return std::isnan(apart / size) ? HUGE_VAL : apart / size;
}

}  // namespace

void PlainRun::add_logits(const Player& player) {
  append(recording.logits, player.logits());
  for (const ScriptToken& entry : player.rows(kOutputs)) {
    recording.predictions.push_back({entry.position});
  }
  for (const auto& [request, drawn] : player.completions()) {
    completion = drawn;
  }
}

Scorekeeper::Scorekeeper(int64_t width, const PlainRun& plain, ThreadPool& pool)
    : width_(width), plain_(plain), pool_(pool), layers_(plain.recording.layers.size()) {
  ours_.layers.resize(layers_.size());
  theirs_.layers.resize(layers_.size());
}

double Scorekeeper::add_evaluation(Player& player, const Recording& seen) {
  ++result_.figures.evaluations;
  result_.figures.tokens += std::ssize(player.rows());
  digest(player, seen);
  ours_.clear();
  theirs_.clear();
  double worst = 0;
  int64_t output = 0;
  for (int64_t row = 0; row < std::ssize(player.rows()); ++row) {
    const ScriptToken& entry = player.rows()[row];
    if (player.has_counterpart(entry, plain_.completion)) {
      worst = std::max(worst, gather(player, seen, row, output));
    }
    output += entry.output ? 1 : 0;
  }
  ours_.analyse(pool_, &theirs_);
  result_.drift.add(ours_, theirs_, pool_);
  if (worst > (peaks_.empty() ? 0 : peaks_.back().second)) {
    peaks_.emplace_back(player.move(), worst);
  }
  return worst;
}

void Scorekeeper::add_action(const Player& player) {
  result_.figures.reused += player.action().kind == kReuse ? player.reused() : 0;
  result_.figures.events += player.was_event() ? 1 : 0;
}

Performance Scorekeeper::finish(const Player& player) && {
  result_.digest = logits_.hex();
  for (const Digest& layer : layers_) {
    result_.layer_digests.push_back(short_digest(layer.hex()));
  }
  result_.seconds = player.seconds();
  result_.figures.requests = std::ssize(requests_);
  if (!player.completions().empty()) {
    count_completions(player);
  }
  if (!peaks_.empty()) {
    constexpr double kLeap = 16;
    const auto leap = std::ranges::find_if(
        peaks_, [&](const auto& peak) { return peak.second * kLeap >= peaks_.back().second; });
    result_.suspects = {peaks_.front().first, leap->first, peaks_.back().first};
  }
  return std::move(result_);
}

/// Only of the tokens that want logits: a hit decides how many others are evaluated.
void Scorekeeper::digest(Player& player, const Recording& seen) {
  const std::vector<uint64_t> digests = player.logits_digests(pool_);
  logits_.add_values<uint64_t>(digests);
  result_.not_finite +=
      std::ranges::count_if(player.logits(), [](float logit) { return !std::isfinite(logit); });
  size_t output = 0;
  for (int64_t row = 0; row < std::ssize(player.rows()); ++row) {
    const ScriptToken& entry = player.rows()[row];
    if (!entry.output) {
      continue;
    }
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      add_rows(layers_[layer], row_of(seen.layers[layer], row, width_), width_);
    }
    if (entry.row != kNoRow) {
      requests_[entry.request] = math::mix(requests_[entry.request] + digests[output]);
    }
    ++output;
  }
}

/// Sets a token beside its counterpart, and returns how far apart they are.
double Scorekeeper::gather(Player& player, const Recording& seen, int64_t row, int64_t output) {
  const ScriptToken& entry = player.rows()[row];
  const Recording& plain = plain_.recording;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    append(ours_.layers[layer], row_of(seen.layers[layer], row, width_));
    append(theirs_.layers[layer], row_of(plain.layers[layer], entry.row, width_));
  }
  double apart = layers_.empty() ? 0
                                 : distance(row_of(seen.layers.back(), row, width_),
                                            row_of(plain.layers.back(), entry.row, width_));
  if (entry.output) {
    const std::span<const float> logits = player.logits(output);
    append(ours_.logits, logits);
    append(theirs_.logits, plain.row(entry.output_row));
    theirs_.predictions.push_back(plain.predictions[entry.output_row]);
    ours_.predictions.push_back(theirs_.predictions.back());
    apart = std::max(apart, distance(logits, plain.row(entry.output_row)));
  }
  if (entry.output && apart >= furthest_) {
    furthest_ = apart;
    result_.furthest = player.moment(row);
  }
  if (apart > 0 && result_.first_drift.empty()) {
    result_.first_drift = fmt::format("position {} of request {}; {}", entry.position,
                                      entry.request, player.occasion(entry.slot).words);
  }
  return apart;
}

void Scorekeeper::count_completions(const Player& player) {
  std::map<std::vector<Token>, int64_t> texts;
  std::set<uint64_t> bits;
  for (const auto& [request, completion] : player.completions()) {
    ++texts[completion];
    bits.insert(requests_.at(request));
  }
  const auto commonest =
      std::ranges::max_element(texts, {}, [](const auto& text) { return text.second; });
  result_.figures.completions = {std::ssize(texts), commonest->second, std::ssize(bits),
                                 short_digest(Digest().add_values<Token>(commonest->first).hex())};
}

}  // namespace lockstep
