#include "reference/oracle/differences.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace lockstep::oracle {
namespace {

using Values = std::vector<double>;

Array normal(const Shape& shape, math::Random& random) {
  Array array{{DType::kF32, shape}, Values(shape.elements())};
  for (double& value : array.values) {
    value = random.normal();
  }
  return array;
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void move(Values& point, const Values& direction, double distance) {
  for (size_t i = 0; i < point.size(); ++i) {
    point[i] += distance * direction[i];
  }
}

/// Against the five-point difference of `loss(distance)`, whose terms' magnitudes add up to `size`.
/// The difference rounds too, which is all that is left where the gradient vanishes. It is never
/// NaN.
template <typename Loss>
double slope_error(double slope, double squares, double size, const Loss& loss) {
  constexpr double kStep = 0x1p-16;
  constexpr double kLossRounding = 0x1p-50;
  const double norm = std::sqrt(squares) + kLossRounding * size / kStep / kDifferenceTolerance;
  const double measured =
      (8 * (loss(kStep) - loss(-kStep)) - (loss(2 * kStep) - loss(-2 * kStep))) / (12 * kStep);
  const double error = measured == slope ? 0 : std::abs(measured - slope) / norm;
  return std::isnan(error) ? HUGE_VAL : error;
}

Values result_of(const Op& op, const std::vector<Array>& inputs, ThreadPool* pool) {
  Request request{.pool = pool};
  for (const Array& input : inputs) {
    request.inputs.push_back(&input);
  }
  return evaluate(op, request).result.values;
}

/// Each index of `array` stands for a run of equal length along that axis of `shape`.
Array repeated(const Array& array, const Shape& shape) {
  Array result{{DType::kF32, shape}, Values(shape.elements())};
  for (int64_t index = 0; index < shape.elements(); ++index) {
    int64_t source = 0;
    for (int64_t axis = 0, step = shape.elements(); axis < shape.rank(); ++axis) {
      const int64_t extent = shape[static_cast<int>(axis)];
      const int64_t few = array.shape()[static_cast<int>(axis)];
      step /= extent;
      source = source * few + index / step % extent / (extent / few);
    }
    result.values[index] = array.values[source];
  }
  return result;
}

/// The products whose weights, of `weights`' shape, have an out_prod for their gradient: each of
/// the second operand's terms is a token, and the first operand the gradient of its outputs.
Values batched_products(const OutProd& op, const Array& weights, const Array& second) {
  const int last = weights.shape().rank() - 1;
  Shape whole = second.shape();
  for (int axis = 0; axis < last - 1; ++axis) {
    whole[axis] = weights.shape()[axis];
  }
  const Array x = repeated(second, whole);
  const int64_t rows = weights.shape()[last - 1];
  const int64_t width = weights.width();
  const int64_t tokens = whole[op.second_transposed ? last : last - 1];
  Values y(weights.rows() * tokens);
  for (int64_t row = 0; row < weights.rows(); ++row) {
    const double* matrix = &x.values[row / rows * tokens * width];
    for (int64_t token = 0; token < tokens; ++token) {
      double& sum = y[op.first_transposed ? row * tokens + token
                                          : (row / rows * tokens + token) * rows + row % rows];
      for (int64_t i = 0; i < width; ++i) {
        sum += weights.row(row)[i] *
               matrix[op.second_transposed ? i * tokens + token : token * width + i];
      }
    }
  }
  return y;
}

/// A forward op, and the input whose gradient a backward op claims to give.
struct ForwardCall {
  Op op;
  std::vector<Array> inputs;
  size_t varied = 0;
  /// In place of `op`, where the forward step is only a part of one, as of attention.
  std::function<Values(const Array& varied)> step;

  Values result(const std::vector<Array>& moved, ThreadPool* pool) const {
    return step ? step(moved[varied]) : result_of(op, moved, pool);
  }
};

/// `shape` is that of the backward op's result.
struct ForwardFinder {
  std::optional<ForwardCall> operator()(const auto& /*op*/) const { return std::nullopt; }

  std::optional<ForwardCall> operator()(const SiluBack& /*op*/) const {
    return {{Silu{}, {given[1]}}};
  }

  std::optional<ForwardCall> operator()(const RmsNormBack& op) const {
    return {{RmsNorm{op.epsilon}, {given[1]}}};
  }

  std::optional<ForwardCall> operator()(const SoftmaxBack& op) const {
    return {{Softmax{op.scale, op.max_bias}, {normal(shape, random), normal(shape, random)}}};
  }

  std::optional<ForwardCall> operator()(const RopeBack& op) const {
    return {{Rope{op.style}, {normal(shape, random), given[1]}}};
  }

  std::optional<ForwardCall> operator()(const GetRowsBack& /*op*/) const {
    return {{GetRows{}, {normal(shape, random), given[1]}}};
  }

  std::optional<ForwardCall> operator()(const CrossEntropyBack& /*op*/) const {
    return {{CrossEntropy{}, {given[1], given[2]}}};
  }

  std::optional<ForwardCall> operator()(const BroadcastBack& /*op*/) const {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1 && shape[axis] != given[0].shape()[axis]) {
        return ForwardCall{.inputs = {normal(shape, random)},
                           .step = [all = given[0].shape()](const Array& few) {
                             return repeated(few, all).values;
                           }};
      }
    }
    return {{Add{}, {normal(given[0].shape(), random), normal(shape, random)}, 1}};
  }

  std::optional<ForwardCall> operator()(const OutProd& op) const {
    if (shape.rank() > 2 || op.second_transposed) {
      return ForwardCall{.inputs = {normal(shape, random)},
                         .step = [op, &second = given[1]](const Array& weights) {
                           return batched_products(op, weights, second);
                         }};
    }
    return op.first_transposed ? ForwardCall{Matmul{}, {given[1], normal(shape, random)}, 1}
                               : ForwardCall{Matmul{}, {normal(shape, random), given[1]}, 0};
  }

  const Request& given;
  Shape shape;
  math::Random& random;
};

}  // namespace

std::optional<double> derivative_error(const Op& op, const Request& request, math::Random random) {
  std::vector<TensorType> types;
  types.reserve(request.inputs.size());
  for (const Array* input : request.inputs) {
    types.push_back(input->type);
  }
  const Shape shape = infer(op, types).shape;
  const std::optional<ForwardCall> forward = std::visit(ForwardFinder{request, shape, random}, op);
  if (!forward) {
    return std::nullopt;
  }
  Request backward{request.inputs, std::nullopt, request.pool};
  Array output{types[0]};
  if (std::holds_alternative<SoftmaxBack>(op)) {
    output.values = result_of(forward->op, forward->inputs, request.pool);
    backward.inputs[1] = &output;
  }
  const Values gradient = evaluate(op, backward).result.values;
  const Values direction = normal(shape, random).values;
  const Values outputs = forward->result(forward->inputs, request.pool);
  const double size =
      std::inner_product(outputs.begin(), outputs.end(), request[0].values.begin(), 0.0,
                         std::plus(), [](double y, double g) { return std::abs(y * g); });
  return slope_error(dot(gradient, direction), dot(gradient, gradient), size, [&](double distance) {
    std::vector<Array> moved = forward->inputs;
    move(moved[forward->varied].values, direction, distance);
    return dot(request[0].values, forward->result(moved, request.pool));
  });
}

double derivative_error(const Graph& graph, const GraphRequest& request,
                        const GraphGradients& gradients, math::Random random, ThreadPool& pool) {
  std::map<std::string, Values> directions;
  double slope = 0;
  double squares = 0;
  GraphRequest asked = request;
  asked.observe = [&](const Node& node, const Array& output) {
    for (const auto& [name, value] : gradients.of_weights) {
      if (graph.value(value).root == node.output) {
        slope += dot(output.values, directions[name] = normal(output.shape(), random).values);
        squares += dot(output.values, output.values);
      }
    }
  };
  evaluate(graph, asked, pool);

  return slope_error(slope, squares, 0, [&](double distance) {
    double sum = 0;
    asked.last = gradients.losses;
    asked.adjust = [&](const std::string& name, Array& weight) {
      if (directions.contains(name)) {
        move(weight.values, directions.at(name), distance);
      }
    };
    asked.observe = [&](const Node& node, const Array& output) {
      sum = node.output == gradients.losses
                ? std::reduce(output.values.begin(), output.values.end())
                : sum;
    };
    evaluate(graph, asked, pool);
    return gradients.scale * sum;
  });
}

}  // namespace lockstep::oracle
