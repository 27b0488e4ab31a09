#include "harness/measure/recording.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/inference/distribution.h"

namespace lockstep {
namespace {

/// A mean this many standard errors from zero is called bias. Noise gets there once in 370 times.
constexpr double kBiasThreshold = 3;

bool same_bytes(std::span<const float> a, std::span<const float> b) {
  return std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

/// NaN wins, where std::max would drop it.
double worse_of(double a, double b) {
  return std::isnan(a) || a > b ? a : b;
}

}  // namespace

double lead_of(std::span<const float> logits, Token choice) {
  float second = -HUGE_VALF;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    second = token == choice ? second : std::max(second, logits[token]);
  }
  return static_cast<double>(logits[choice]) - second;
}

void Recording::clear() {
  for (std::vector<float>& layer : layers) {
    layer.clear();
  }
  logits.clear();
  predictions.clear();
}

std::span<const float> Recording::row(size_t index) const {
  const size_t vocabulary = logits.size() / predictions.size();
  return std::span(logits).subspan(index * vocabulary, vocabulary);
}

double Recording::loss(size_t index) const {
  return predictions[index].partition - row(index)[predictions[index].target.value_or(0)];
}

void Recording::analyse(ThreadPool& pool, const Recording* known) {
  pool.for_each(std::ssize(predictions), [&](int64_t index, int /*worker*/) {
    Prediction& prediction = predictions[index];
    if (known != nullptr && same_bytes(row(index), known->row(index))) {
      prediction = known->predictions[index];
    } else {
      prediction.partition = log_partition(row(index));
      prediction.choice = most_likely(row(index));
    }
  });
}

void ModelMeter::add(const Recording& values, const Recording& reference, ThreadPool& pool) {
  LOCKSTEP_ASSERT(values.logits.size() == reference.logits.size());
  // Another engine may show no layers, or its last only for the tokens that have logits.
  const auto same_size = [](const auto& one, const auto& other) {
    return one.size() == other.size();
  };
  layers_.resize(std::ranges::mismatch(values.layers, reference.layers, same_size).in1 -
                 values.layers.begin());
  pool.for_each(std::ssize(layers_), [&](int64_t layer, int /*worker*/) {
    layers_[layer].add<float>(values.layers[layer], reference.layers[layer]);
  });
  std::vector<double> divergences(values.predictions.size());
  pool.for_each(std::ssize(divergences), [&](int64_t row, int /*worker*/) {
    if (!same_bytes(values.row(row), reference.row(row))) {
      divergences[row] = kl_divergence(reference.row(row), reference.predictions[row].partition,
                                       values.row(row), values.predictions[row].partition);
    }
  });
  for (size_t row = 0; row < divergences.size(); ++row) {
    add_row(values, reference, row, divergences[row]);
  }
}

void ModelMeter::add_row(const Recording& values, const Recording& reference, size_t row,
                         double divergence) {
  const Recording::Prediction& expected = reference.predictions[row];
  double& at_position = positions_[expected.position];
  at_position = worse_of(at_position, logits_.add(values.row(row), reference.row(row)));
  divergence_.add(divergence);
  effect_.kl_max = worse_of(effect_.kl_max, divergence);
  if (values.predictions[row].choice != expected.choice) {
    ++effect_.flips;
    effect_.flip_margin =
        worse_of(effect_.flip_margin, lead_of(reference.row(row), expected.choice));
  }
  if (expected.target) {
    loss_change_.add(values.loss(row) - reference.loss(row));
  }
}

Comparison ModelMeter::result(const std::string& against) const {
  const Difference difference = logits_.result();
  ModelEffect effect = effect_;
  effect.rows = divergence_.count();
  effect.kl_mean = divergence_.value();
  for (const DifferenceMeter& layer : layers_) {
    effect.by_layer.push_back(layer.result());
  }
  for (const auto& [position, relative] : positions_) {
    effect.by_position.positions.push_back(position);
    effect.by_position.relative.push_back(relative);
  }
  if (loss_change_.count() > 1) {
    LossChange change{loss_change_.value(), loss_change_.standard_error(), "identical"};
    if (difference.differing > 0) {
      change.verdict =
          std::abs(change.mean) <= kBiasThreshold * change.standard_error ? "noise" : "bias";
    }
    effect.loss_change = change;
  }
  return {against, difference, effect};
}

}  // namespace lockstep
