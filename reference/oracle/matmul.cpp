// matmul, expert_matmul and out_prod.
#include <algorithm>
#include <cmath>

#include "reference/oracle/blocks.h"
#include "reference/oracle/downcast.h"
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

/// Rows of activations and of weights as a kernel sees them, and the truth of their products.
class Products {
 public:
  Products(const Request& inputs, const Shape& shape)
      : downcast_(inputs.declared.value_or(Downcast::kNone)),
        bounded_(inputs.declared.has_value()),
        rounded_weight_(format_of(downcast_) ? downcast_weights(inputs[0]) : Array{}),
        weight_(format_of(downcast_) ? rounded_weight_ : inputs[0]),
        x_(downcast_values(inputs[1], downcast_)),
        errors_(static_cast<double>(x_.width()), downcast_),
        truth_(blank(shape)) {
    if (downcast_ == Downcast::kInt8Activations) {
      // When the product of two block scales underflows, the integers multiply its error.
      errors_.underflow *= 127 * largest_integer(weight_.type.dtype);
    } else if (downcast_ == Downcast::kInt16Activations) {
      errors_.underflow *= 128 * 128 * 256;
    }
    truth_.rms_units = truth_.bounds;
  }

  void set(int64_t at, int64_t x_row, int64_t weight_row) {
    truth_.result.values[at] = dot(x_.row(x_row), weight_.row(weight_row), x_.width());
    if (downcast_ == Downcast::kInt16Activations) {
      truth_.result.values[at] -= dot(&x_.low_slices[x_row * x_.width()],
                                      &weight_.low_slices[weight_row * x_.width()], x_.width());
    }
    if (bounded_) {
      bound(at, x_.row(x_row), weight_row);
    }
  }

  Truth finish() && { return std::move(truth_); }

 private:
  /// A library is given weights that were first decoded to float32.
  Array downcast_weights(Array weight) const {
    for (size_t i = 0; i < weight.offsets.size(); ++i) {
      weight.values[i] = round_to_f32(weight.values[i]);
    }
    weight.offsets.clear();
    return downcast_values(std::move(weight), downcast_);
  }

  /// A weight's offset makes a term of its own, which may cancel the other.
  void bound(int64_t at, const double* x, int64_t weight_row) {
    const double* weights = weight_.row(weight_row);
    double magnitude = 0;
    double squares = 0;
    if (weight_.offsets.empty()) {
#pragma omp simd reduction(+ : magnitude, squares)
      for (int64_t i = 0; i < x_.width(); ++i) {
        magnitude += std::abs(x[i] * weights[i]);
        squares += x[i] * weights[i] * (x[i] * weights[i]);
      }
    } else {
      const double* offsets = &weight_.offsets[weight_row * x_.width()];
#pragma omp simd reduction(+ : magnitude, squares)
      for (int64_t i = 0; i < x_.width(); ++i) {
        const double scaled = x[i] * (weights[i] - offsets[i]);
        const double offset = x[i] * offsets[i];
        magnitude += std::abs(scaled) + std::abs(offset);
        squares += scaled * scaled + offset * offset;
      }
    }
    const double y = truth_.result.values[at];
    truth_.bounds[at] = errors_.worst * magnitude + errors_.underflow;
    truth_.rms_units[at] = kUnit * std::sqrt(errors_.variance * (squares + y * y));
  }

  Downcast downcast_;
  bool bounded_;
  Array rounded_weight_;
  const Array& weight_;
  Array x_;
  SumErrors errors_;
  Truth truth_;
};

/// An out_prod's operand with its terms along the last axis.
Array along_terms(const Array& operand, bool transposed) {
  Array turned = operand;
  if (transposed) {
    return turned;
  }
  const int last = operand.shape().rank() - 1;
  const int64_t terms = operand.shape()[last - 1];
  std::swap(turned.type.shape[last - 1], turned.type.shape[last]);
  for (int64_t row = 0; row < operand.rows(); ++row) {
    for (int64_t i = 0; i < operand.width(); ++i) {
      turned.values[(row / terms * operand.width() + i) * terms + row % terms] =
          operand.row(row)[i];
    }
  }
  return turned;
}

/// Which matrix of `few` goes with one of `many`.
int64_t shared_matrix(int64_t index, const Shape& many, const Shape& few) {
  int64_t shared = 0;
  int64_t step = 1;
  for (int axis = many.rank() - 3; axis >= 0; --axis) {
    shared += index % many[axis] * few[axis] / many[axis] * step;
    index /= many[axis];
    step *= few[axis];
  }
  return shared;
}

}  // namespace

Truth compute(const OutProd& op, const Request& inputs) {
  const Array first = along_terms(inputs[0], op.first_transposed);
  const Array second = along_terms(inputs[1], op.second_transposed);
  const Shape shape = op.infer(inputs[0].type, inputs[1].type).shape;
  const int64_t rows = shape[shape.rank() - 2];
  Products products({{&second, &first}, inputs.declared, inputs.pool}, shape);
  inputs.pool->for_each(shape.rows(), [&](int64_t row, int /*worker*/) {
    const int64_t matrix = shared_matrix(row / rows, shape, second.shape());
    for (int64_t column = 0; column < shape.width(); ++column) {
      products.set(row * shape.width() + column, row, matrix * shape.width() + column);
    }
  });
  return std::move(products).finish();
}

Truth compute(const Matmul& /*op*/, const Request& inputs) {
  const int64_t rows = inputs[0].rows();
  Products products(inputs, {inputs[1].rows(), rows});
  constexpr int64_t kTaskRows = 16;
  inputs.pool->for_each(ceil_div(rows, kTaskRows), [&](int64_t task, int /*worker*/) {
    for (int64_t token = 0; token < inputs[1].rows(); ++token) {
      for (int64_t row = task * kTaskRows; row < min64(rows, (task + 1) * kTaskRows); ++row) {
        products.set(token * rows + row, token, row);
      }
    }
  });
  return std::move(products).finish();
}

std::pair<int64_t, int64_t> routed_row(const Request& inputs, int64_t row) {
  const int64_t chosen = inputs[2].width();
  const double number = inputs[2].row(row / chosen * 2)[row % chosen];
  const auto last = static_cast<double>(inputs[0].shape()[0] - 1);
  return {static_cast<int64_t>(std::fmin(std::fmax(number, 0), last)),
          inputs[1].shape().rank() == 3 ? row : row / chosen};
}

Truth compute(const ExpertMatmul& /*op*/, const Request& inputs) {
  const Shape& weights = inputs[0].shape();
  const Array& routes = inputs[2];
  const int64_t chosen = routes.width();
  Products products(inputs, {routes.shape()[0], chosen, weights[1]});
  inputs.pool->for_each(routes.shape()[0] * chosen, [&](int64_t index, int /*worker*/) {
    const auto [expert, x_row] = routed_row(inputs, index);
    for (int64_t row = 0; row < weights[1]; ++row) {
      products.set(index * weights[1] + row, x_row, expert * weights[1] + row);
    }
  });
  return std::move(products).finish();
}

}  // namespace lockstep::oracle
