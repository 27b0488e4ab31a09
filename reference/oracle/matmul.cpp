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

/// K terms t with sum y, in any order: the error is at most K u sum|t|, and its RMS is below
/// u sqrt(K (sum(t^2) + y^2)). `underflow` is what one term can lose near zero.
void bound_dot(const double* a, const double* b, int64_t count, double underflow, Truth& truth,
               int64_t at) {
  double magnitude = 0;
  double squares = 0;
#pragma omp simd reduction(+ : magnitude, squares)
  for (int64_t i = 0; i < count; ++i) {
    magnitude += std::abs(a[i] * b[i]);
    squares += a[i] * b[i] * (a[i] * b[i]);
  }
  const auto terms = static_cast<double>(count);
  const double y = truth.result.values[at];
  truth.bounds[at] = roundings(terms) * magnitude + terms * underflow;
  truth.rms_units[at] = kUnit * std::sqrt(terms * (squares + y * y));
}

}  // namespace

Truth compute(const Matmul& /*op*/, const Question& inputs) {
  const Narrowing narrowing = inputs.declared.value_or(Narrowing::kNone);
  const Array& weight = inputs[0];
  const Array x = narrowed_activations(inputs[1], narrowing);
  // When the product of two block scales underflows, the integers multiply its error.
  const double underflow = kUnderflow * (narrowing == Narrowing::kInt8Activations ? 128 * 127 : 1);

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
          bound_dot(x.row(token), weight.row(row), x.width(), underflow, truth, at);
        }
      }
    }
  });
  return truth;
}

}  // namespace lockstep::oracle
