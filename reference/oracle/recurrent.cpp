// causal_conv and gated_delta_net, token by token. docs/numerics.md derives the bounds.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// The rows of one sequence.
struct Run {
  int64_t sequence;
  bool starts;
  std::vector<int64_t> tokens;
};

std::vector<Run> runs_of(const Request& inputs) {
  const Array& positions = inputs[inputs.inputs.size() - 2];
  const Array& sequences = *inputs.inputs.back();
  std::vector<Run> runs;
  std::map<int64_t, size_t> places;
  for (int64_t token = 0; token < sequences.width(); ++token) {
    const auto [place, is_new] = places.emplace(sequences.index(token), runs.size());
    if (is_new) {
      runs.push_back({sequences.index(token), positions.index(token) == 0});
    }
    runs[place->second].tokens.push_back(token);
  }
  return runs;
}

/// The other sequences must keep every value.
std::shared_ptr<Truth> unchanged_state(const Request& inputs) {
  return inputs.declared ? std::make_shared<Truth>(
                               Truth{inputs[0], std::vector<double>(inputs[0].values.size())})
                         : nullptr;
}

double length_of(const double* vector, int64_t count) {
  return std::sqrt(std::inner_product(vector, vector + count, vector, 0.0));
}

/// One token's operands for one head.
struct DeltaStep {
  const double* query;
  const double* key;
  const double* value;
  double decay;
  double beta;
};

/// A head's state, and for each of its columns how far a kernel's may be from it. Errors are
/// followed as Euclidean lengths, which a step does not stretch while beta |k|^2 is at most 2.
/// Bounds on single values would grow with every token.
class DeltaHead {
 public:
  DeltaHead(int64_t rows, int64_t columns, const double* stored)
      : rows_(rows),
        columns_(columns),
        state_(rows * columns),
        errors_(columns),
        variances_(columns),
        sums_(columns) {
    if (stored != nullptr) {
      std::copy_n(stored, state_.size(), state_.begin());
    }
  }

  const std::vector<double>& state() const { return state_; }
  double error(int64_t column) const { return errors_[column]; }

  /// To be called before advance().
  void follow_errors(const DeltaStep& step, const DeltaRounding& rounding) {
    const auto off_by = [&](double count) { return roundings(count * rounding.size); };
    const double unit = kUnit * rounding.size;
    const auto rows = static_cast<double>(rows_);
    const double key = length_of(step.key, rows_);
    const double beta = std::abs(step.beta);
    const double gain = step.decay * std::max(1.0, std::abs(1 - step.beta * key * key));
    const std::vector<double> squares = column_squares();
    const std::vector<double>& sizes = sizes_of_terms(step.key);
    for (int64_t column = 0; column < columns_; ++column) {
      const double length = std::sqrt(squares[column]) + errors_[column];
      const double terms = sizes[column] + key * errors_[column];
      const double value = std::abs(step.value[column]);
      const double of_delta =
          beta *
          (off_by(4) * value + off_by(rounding.depth + rounding.of_exp + 5) * step.decay * terms);
      const double of_decay = off_by(rounding.of_exp + 2) * step.decay * length;
      const double underflows =
          kUnderflow * (length + key * (beta * (terms + step.decay * rows + 1) + 1) + 2 * rows);
      errors_[column] = gain * errors_[column] + key * of_delta + of_decay + 2 * underflows;

      const double kept = step.decay * step.decay * squares[column];
      const double learned = value * value * 3 + (rounding.depth + 4) * kept * key * key / rows;
      variances_[column] = gain * gain * variances_[column] +
                           unit * unit * (3 * kept + key * key * beta * beta * learned);
    }
  }

  void advance(const DeltaStep& step, double scale, double stretch, double* y) {
    std::vector<double>& deltas = sum_rows(step.key, std::identity{});
    for (int64_t column = 0; column < columns_; ++column) {
      deltas[column] = step.beta * (step.value[column] - step.decay * deltas[column]);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      double* cells = &state_[row * columns_];
      const double key = step.key[row];
      const auto update = [&](auto round) {
        std::transform(cells, cells + columns_, deltas.begin(), cells,
                       [=, decay = step.decay](double cell, double delta) {
                         return round(round(decay * cell) + key * delta);
                       });
      };
      if (stretch > 0) {
        update([stretch, back = 1 / stretch](double x) {
          return static_cast<float>(x * stretch) * back;
        });
      } else {
        update([](double x) { return x; });
      }
    }
    std::ranges::transform(sum_rows(step.query, std::identity{}), y,
                           [&](double sum) { return scale * sum; });
  }

  /// Of the output of the last step.
  void bound_output(const DeltaStep& step, const DeltaRounding& rounding, double scale,
                    double* bounds, double* rms_units) {
    const auto rows = static_cast<double>(rows_);
    const double unit = kUnit * rounding.size;
    const double query = length_of(step.query, rows_);
    const std::vector<double> squares = column_squares();
    const std::vector<double>& sizes = sizes_of_terms(step.query);
    for (int64_t column = 0; column < columns_; ++column) {
      const double inherited = query * errors_[column];
      const double own =
          roundings((rounding.depth + 1) * rounding.size) * (sizes[column] + inherited);
      const double underflows = kUnderflow * (scale * rows + 1);
      bounds[column] = scale * (inherited + own) + underflows;
      const double variance =
          variances_[column] + unit * unit * (rounding.depth + 1) * squares[column];
      rms_units[column] = scale * query * std::sqrt(variance / rows) + underflows;
    }
  }

 private:
  /// For each column, the sum over its rows of `term(factor * value)`.
  template <typename Term>
  std::vector<double>& sum_rows(const double* factors, const Term& term) {
    std::ranges::fill(sums_, 0);
    for (int64_t row = 0; row < rows_; ++row) {
      std::transform(sums_.begin(), sums_.end(), &state_[row * columns_], sums_.begin(),
                     [&, factor = factors[row]](double sum, double cell) {
                       return sum + term(factor * cell);
                     });
    }
    return sums_;
  }

  const std::vector<double>& sizes_of_terms(const double* factors) {
    return sum_rows(factors, [](double term) { return std::abs(term); });
  }

  std::vector<double> column_squares() {
    return sum_rows(std::vector<double>(rows_, 1).data(), [](double cell) { return cell * cell; });
  }

  int64_t rows_;
  int64_t columns_;
  std::vector<double> state_;
  std::vector<double> errors_;
  std::vector<double> variances_;  ///< The expected squares of `errors_`, on random inputs.
  std::vector<double> sums_;
};

}  // namespace

/// A term passes through a rounding for each tap at most. The state only holds copies.
Truth compute(const CausalConv& /*op*/, const Request& inputs) {
  const Array& x = inputs[CausalConv::kX];
  const Array& weight = inputs[CausalConv::kWeight];
  const int64_t channels = x.width();
  const int64_t taps = weight.width();
  const std::vector<double> zeros(channels);
  Truth truth = blank(x.shape());
  const std::shared_ptr<Truth> state = unchanged_state(inputs);
  for (const Run& run : runs_of(inputs)) {
    std::vector<const double*> history;
    history.reserve(taps - 1 + run.tokens.size());
    for (int64_t tap = 0; tap < taps - 1; ++tap) {
      history.push_back(run.starts ? zeros.data() : inputs[0].row(run.sequence * (taps - 1) + tap));
    }
    for (const int64_t token : run.tokens) {
      history.push_back(x.row(token));
      const auto window = std::span(history).last(taps);
      for (int64_t channel = 0; channel < channels; ++channel) {
        double size = 0;
        for (int64_t tap = 0; tap < taps; ++tap) {
          const double term = window[tap][channel] * weight.row(channel)[tap];
          truth.result.values[token * channels + channel] += term;
          size += std::abs(term);
        }
        const auto count = static_cast<double>(taps);
        truth.bounds[token * channels + channel] = roundings(count) * size + count * kUnderflow;
      }
    }
    for (int64_t tap = 0; state && tap < taps - 1; ++tap) {
      std::copy_n(std::span(history).last(taps - 1)[tap], channels,
                  &state->result.values[(run.sequence * (taps - 1) + tap) * channels]);
    }
  }
  truth.state = state;
  return truth;
}

Truth delta_rule(const GatedDeltaNet& op, const Request& inputs, const DeltaRounding& rounding) {
  using enum GatedDeltaNet::Input;
  const Shape& shape = inputs[kState].shape();
  const int64_t heads = shape[1];
  const int64_t columns = shape[3];
  const int64_t key_heads = inputs[kKeys].shape()[1];
  const std::vector<Run> runs = runs_of(inputs);
  Truth truth = blank(inputs[kValues].shape());
  const std::shared_ptr<Truth> state = unchanged_state(inputs);
  truth.rms_units.resize(state ? truth.bounds.size() : 0);
  inputs.pool->for_each(std::ssize(runs) * heads, [&](int64_t task, int /*worker*/) {
    const Run& run = runs[task / heads];
    const int64_t head = task % heads;
    const int64_t start = (run.sequence * heads + head) * shape[2] * columns;
    DeltaHead memory(shape[2], columns, run.starts ? nullptr : &inputs[kState].values[start]);
    for (const int64_t token : run.tokens) {
      const int64_t row = token * heads + head;
      const int64_t key_row = token * key_heads + head % key_heads;
      const DeltaStep step{inputs[kQueries].row(key_row), inputs[kKeys].row(key_row),
                           inputs[kValues].row(row), std::exp(inputs[kLogDecays].values[row]),
                           inputs[kBetas].values[row]};
      if (state) {
        memory.follow_errors(step, rounding);
      }
      memory.advance(step, op.scale, inputs.state_stretch, &truth.result.values[row * columns]);
      if (state) {
        memory.bound_output(step, rounding, op.scale, &truth.bounds[row * columns],
                            &truth.rms_units[row * columns]);
      }
    }
    for (int64_t index = 0; state && index < shape[2] * columns; ++index) {
      state->result.values[start + index] = memory.state()[index];
      state->bounds[start + index] = memory.error(index % columns);
    }
  });
  truth.state = state;
  return truth;
}

Truth compute(const GatedDeltaNet& op, const Request& inputs) {
  constexpr int64_t kFolds = 3;
  const int64_t rows = inputs[GatedDeltaNet::kKeys].width();
  return delta_rule(op, inputs, {static_cast<double>(ceil_div(rows, kDeltaLanes) + kFolds)});
}

}  // namespace lockstep::oracle
