#include <cmath>

#include "reference/oracle/downcast.h"
#include "reference/oracle/ops.h"
#include "reference/oracle/softmax.h"
#include "reference/oracle/vectors.h"

namespace lockstep::oracle {
namespace {

struct Scores {
  std::vector<double> values;
  std::vector<double> errors;
  std::vector<double> variances;  ///< Squared RMS units, in roundings.
};

/// A product's bounds, with one more rounding for the scale.
Scores score(const VisibleKeys& visible, double scale, Downcast downcast) {
  const int64_t width = visible.key_width;
  const SumErrors errors(static_cast<double>(width + 1), downcast);
  Scores scores;
  for (const double* key : visible.keys) {
    double sum = 0;
    double magnitude = 0;
    double squares = 0;
#pragma omp simd reduction(+ : sum, magnitude, squares)
    for (int64_t i = 0; i < width; ++i) {
      const double term = visible.query[i] * key[i] * scale;
      sum += term;
      magnitude += std::abs(term);
      squares += term * term;
    }
    scores.values.push_back(sum);
    scores.errors.push_back(errors.worst * magnitude + errors.underflow);
    scores.variances.push_back(errors.variance * (squares + sum * sum));
  }
  if (visible.sink) {
    scores.values.push_back(*visible.sink);
    scores.errors.push_back(0);
    scores.variances.push_back(0);
  }
  return scores;
}

/// An error in a key's weight moves y toward or away from that key's value. The two sums then round
/// in any order, once for each key and twice for each fold. Probabilities that are downcast
/// for the second product are no input, so that rounding counts as an error and not as a step.
void attend(const VisibleKeys& visible, double scale, Downcast downcast, Truth& truth,
            int64_t first) {
  const int64_t width = visible.value_width;
  const size_t keys = visible.values.size();
  const auto folds = static_cast<double>(visible.blocks);
  const SumErrors sums(static_cast<double>(keys) + 2 * folds + 2, downcast);
  const std::optional<DowncastFormat> format = format_of(downcast);
  const double downcast_unit = format ? format->unit() : 0;
  const double downcast_underflow = format ? format->underflow() : 0;
  const double own_roundings = kExpRoundings * (1 + folds);
  const Scores scores = score(visible, scale, downcast);
  const SoftmaxWeights weights(scores.values, scores.errors, own_roundings);

  double* y = &truth.result.values[first];
  for (size_t key = 0; key < keys; ++key) {
    const double p = weights.probabilities[key];
    const double* values = visible.values[key];
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      y[i] += p * values[i];
    }
  }
  double* bounds = &truth.bounds[first];
  double* variances = &truth.rms_units[first];
  for (size_t key = 0; key < keys; ++key) {
    const double p = weights.probabilities[key];
    const double distance = weights.largest_score - scores.values[key];
    const double variance =
        scores.variances[key] + distance * distance + kExpRoundings * own_roundings;
    const double rounded = downcast_unit * (p + weights.errors[key]) + downcast_underflow;
    const double rounded_variance = rounded * rounded / (kUnit * kUnit);
    const double error = weights.errors[key];
    const double sum_error = sums.worst * (p + error + rounded);
    const double sum_variance = p * p * sums.variance + rounded_variance;
    const double* values = visible.values[key];
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const double value = values[i];
      bounds[i] += error * std::abs(value - y[i]) + rounded * std::abs(value) +
                   sum_error * (std::abs(value) + std::abs(y[i]));
      variances[i] +=
          p * p * variance * (value - y[i]) * (value - y[i]) + sum_variance * value * value;
    }
  }
  for (int64_t i = 0; i < width; ++i) {
    bounds[i] = bounds[i] * weights.amplification + sums.underflow;
    variances[i] = kUnit * std::sqrt(variances[i] + 2 * sums.variance * y[i] * y[i]);
  }
}

/// The same values alone, many times faster.
void attend_without_bounds(const VisibleKeys& visible, double scale, double* y) {
  with_widest_vectors([&](auto /*lanes*/) {
    double largest = visible.sink.value_or(-HUGE_VAL);
    std::vector<double> weights(visible.values.size(), largest);
    for (size_t key = 0; key < visible.keys.size(); ++key) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < visible.key_width; ++i) {
        sum += visible.query[i] * visible.keys[key][i];
      }
      weights[key] = sum * scale;
      largest = weights[key] > largest ? weights[key] : largest;
    }
    double total = 0;
    for (double& weight : weights) {
      total += weight = weight == -HUGE_VAL ? 0 : std::exp(weight - largest);
    }
    for (size_t key = 0; key < weights.size() && total != 0; ++key) {
      const double probability = weights[key] / total;
      const double* values = visible.values[key];
#pragma omp simd
      for (int64_t i = 0; i < visible.value_width; ++i) {
        y[i] += probability * values[i];
      }
    }
  });
}

}  // namespace

VisibleKeys visible_keys(const Request& inputs, int64_t window, int64_t token, int64_t head) {
  const Array& queries = inputs[Attention::kQueries];
  const int64_t heads = queries.shape()[1];
  const int64_t kv_heads = inputs[Attention::kKeys].shape()[1];
  const double* pages =
      inputs[Attention::kPageTable].row(inputs[Attention::kSequenceIds].index(token));
  VisibleKeys visible{queries.row(token * heads + head)};
  const int64_t own = inputs[Attention::kPositions].index(token);
  const int64_t first = window > 0 ? max64(own + 1 - window, 0) : 0;
  const int64_t kv_head = head * kv_heads / heads;
  visible.key_width = queries.width();
  visible.value_width = inputs[Attention::kValues].width();
  visible.keys.reserve(own + 1 - first);
  visible.values.reserve(own + 1 - first);
  for (int64_t position = first; position <= own; ++position) {
    const auto page = static_cast<int64_t>(pages[position / kPageSize]);
    const int64_t row = (page * kv_heads + kv_head) * kPageSize + position % kPageSize;
    visible.blocks += visible.keys.empty() || position % kPageSize == 0 ? 1 : 0;
    visible.keys.push_back(inputs[Attention::kKeys].row(row));
    visible.values.push_back(inputs[Attention::kValues].row(row));
  }
  if (inputs.inputs.size() > Attention::kSinks) {
    static constexpr std::array<double, Attention::kMaxHeadDim> kZeros{};
    visible.sink = inputs[Attention::kSinks].values[head];
    visible.values.push_back(kZeros.data());
  }
  return visible;
}

Truth compute(const Attention& op, const Request& given) {
  const Downcast downcast = given.declared.value_or(Downcast::kNone);
  Request inputs = given;
  std::array<Array, 3> rounded;
  for (const size_t input : {Attention::kQueries, Attention::kKeys, Attention::kValues}) {
    if (format_of(downcast)) {
      rounded[input] = downcast_values(given[input], downcast);
      inputs.inputs[input] = &rounded[input];
    }
  }
  Shape shape = inputs[Attention::kQueries].shape();
  shape[2] = inputs[Attention::kValues].width();
  Truth truth = blank(shape);
  truth.rms_units = truth.bounds;
  // A head at a time, so that its keys stay in the cache.
  inputs.pool->for_each(shape.rows(), [&](int64_t task, int /*worker*/) {
    const int64_t token = task % shape[0];
    const int64_t head = task / shape[0];
    const int64_t first = (token * shape[1] + head) * shape.width();
    const VisibleKeys visible = visible_keys(inputs, op.window, token, head);
    if (given.declared) {
      attend(visible, op.scale, downcast, truth, first);
    } else {
      attend_without_bounds(visible, op.scale, &truth.result.values[first]);
    }
  });
  return truth;
}

}  // namespace lockstep::oracle
