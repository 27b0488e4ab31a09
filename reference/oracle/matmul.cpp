#include <cmath>

#include "reference/oracle/narrowing.h"
#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

double dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) {
    sum += a[i] * b[i];
  }
  return sum;
}

void bound_dot(const double* a, const double* b, int64_t count, const SumErrors& errors,
               Truth& truth, int64_t at) {
  double magnitude = 0;
  double squares = 0;
#pragma omp simd reduction(+ : magnitude, squares)
  for (int64_t i = 0; i < count; ++i) {
    magnitude += std::abs(a[i] * b[i]);
    squares += a[i] * b[i] * (a[i] * b[i]);
  }

  const double y = truth.result.values[at];
  truth.bounds[at] = errors.worst * magnitude + errors.underflow;
  truth.rms_units[at] = kUnit * std::sqrt(errors.variance * (squares + y * y));
}

}  // namespace

Truth compute(const Matmul& /*op*/, const Question& inputs) {
  const Narrowing narrowing = inputs.declared.value_or(Narrowing::kNone);
  const Array narrowed_weight =
      format_of(narrowing) ? narrow_values(inputs[0], narrowing) : Array{};
  const Array& weight = format_of(narrowing) ? narrowed_weight : inputs[0];
  const Array x = narrow_values(inputs[1], narrowing);
  const SumErrors errors(static_cast<double>(x.width()), narrowing);

  Truth truth = blank({x.rows(), weight.rows()});
  truth.rms_units = truth.bounds;
  constexpr int64_t kTaskRows = 16;
  inputs.pool->for_each(ceil_div(weight.rows(), kTaskRows), [&](int64_t task, int /*worker*/) {
    for (int64_t token = 0; token < x.rows(); ++token) {
      for (int64_t row = task * kTaskRows; row < smaller(weight.rows(), (task + 1) * kTaskRows);
           ++row) {
        const int64_t at = token * weight.rows() + row;
        truth.result.values[at] = dot(x.row(token), weight.row(row), x.width());
        if (inputs.declared) {
          bound_dot(x.row(token), weight.row(row), x.width(), errors, truth, at);
        }
      }
    }
  });
  return truth;
}

}  // namespace lockstep::oracle
