#include "reference/oracle/products.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "reference/oracle/ops.h"
#include "reference/oracle/vectors.h"

namespace lockstep::oracle {
namespace {

constexpr int64_t kPanelTokens = 16;
constexpr int64_t kTileRows = 6;
constexpr int64_t kTaskRows = 8 * kTileRows;

/// One row of activations, and where its results go.
struct Product {
  const double* x;
  double* y;
};

/// [panels, width, kPanelTokens], so that one lane owns one token.
std::vector<double> pack(std::span<const Product> products, int64_t width) {
  std::vector<double> panels(round_up(std::ssize(products), kPanelTokens) * width);
  for (int64_t token = 0; token < std::ssize(products); ++token) {
    double* column = &panels[token / kPanelTokens * kPanelTokens * width + token % kPanelTokens];
    for (int64_t i = 0; i < width; ++i) {
      column[i * kPanelTokens] = products[token].x[i];
    }
  }
  return panels;
}

/// kTileRows rows of weights, from `row` on, by two vectors of tokens.
template <int Count>
void multiply_tile(const Array& weights, int64_t row, const double* tokens,
                   std::span<const Product> products, int64_t first_column) {
  using Vector [[gnu::vector_size(Count * sizeof(double))]] = double;
  std::array<const double*, kTileRows> rows{};
  for (int64_t r = 0; r < kTileRows; ++r) {
    rows[r] = weights.row(min64(row + r, weights.rows() - 1));
  }
  Vector sums[kTileRows][2] = {};  // NOLINT(*-avoid-c-arrays): std::array drops the attribute.
  for (int64_t i = 0, width = weights.width(); i < width; ++i) {
    Vector low;
    Vector high;
    std::memcpy(&low, tokens + i * kPanelTokens, sizeof(low));
    std::memcpy(&high, tokens + i * kPanelTokens + Count, sizeof(high));
#pragma GCC unroll 6
    for (int64_t r = 0; r < kTileRows; ++r) {
      sums[r][0] += low * rows[r][i];
      sums[r][1] += high * rows[r][i];
    }
  }
  std::array<std::array<double, size_t{2} * Count>, kTileRows> results{};
  std::memcpy(&results, &sums, sizeof(results));
  for (size_t token = 0; token < std::min(products.size(), results[0].size()); ++token) {
    for (int64_t r = 0; r < min64(kTileRows, weights.rows() - row); ++r) {
      products[token].y[first_column + row + r] = results[r][token];
    }
  }
}

Array decode_rows(const TensorSource& weight, int64_t first, int64_t count) {
  return decode({weight.type.dtype, {count, weight.type.shape.width()}}, weight.read(first, count));
}

/// By the matrix whose `rows` rows start at `first`.
void multiply(const TensorSource& weight, int64_t first, int64_t rows,
              std::span<const Product> products, ThreadPool& pool) {
  const int64_t width = weight.type.shape.width();
  const std::vector<double> panels = pack(products, width);
  pool.for_each(products.empty() ? 0 : ceil_div(rows, kTaskRows), [&](int64_t task, int) {
    const int64_t column = task * kTaskRows;
    const Array part = decode_rows(weight, first + column, min64(kTaskRows, rows - column));
    with_widest_vectors([&](auto lanes) {
      for (int64_t token = 0; token < std::ssize(products); token += int64_t{2} * lanes) {
        const int64_t lane = token % kPanelTokens;
        for (int64_t row = 0; row < part.rows(); row += kTileRows) {
          multiply_tile<lanes>(part, row, &panels[(token - lane) * width + lane],
                               products.subspan(token), column);
        }
      }
    });
  });
}

Array zeros(const Shape& shape) {
  return {{DType::kF32, shape}, std::vector<double>(shape.elements())};
}

Array get_rows(const TensorSource& table, const Array& indices) {
  Array y = zeros({indices.width(), table.type.shape.width()});
  for (int64_t row = 0; row < indices.width(); ++row) {
    std::ranges::copy(decode_rows(table, indices.index(row), 1).values, &y.values[row * y.width()]);
  }
  return y;
}

Array matmul(const TensorSource& weight, const Array& x, ThreadPool& pool) {
  Array y = zeros({x.rows(), weight.type.shape.rows()});
  std::vector<Product> products(x.rows());
  for (int64_t token = 0; token < x.rows(); ++token) {
    products[token] = {x.row(token), &y.values[token * y.width()]};
  }
  multiply(weight, 0, y.width(), products, pool);
  return y;
}

Array expert_matmul(const TensorSource& weights, const Request& inputs) {
  const Shape& shape = weights.type.shape;
  const Array& routes = inputs[2];
  Array y = zeros({routes.shape()[0], routes.width(), shape[1]});
  std::vector<std::vector<Product>> by_expert(shape[0]);
  for (int64_t row = 0; row < y.rows(); ++row) {
    const auto [expert, x_row] = routed_row(inputs, row);
    by_expert[expert].push_back({inputs[1].row(x_row), &y.values[row * y.width()]});
  }
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    multiply(weights, expert * shape[1], shape[1], by_expert[expert], *inputs.pool);
  }
  return y;
}

}  // namespace

bool streams_its_weight(const Op& op) {
  return is_one_of<Matmul, ExpertMatmul, GetRows>(op);
}

Array with_stored_weight(const Op& op, const TensorSource& weight, const Request& inputs) {
  if (is_one_of<GetRows>(op)) {
    return get_rows(weight, inputs[1]);
  }
  return is_one_of<Matmul>(op) ? matmul(weight, inputs[1], *inputs.pool)
                               : expert_matmul(weight, inputs);
}

}  // namespace lockstep::oracle
