#include "reference/oracle/classes.h"

#include <algorithm>
#include <cmath>

#include "reference/oracle/ops.h"
#include "reference/oracle/softmax.h"

namespace lockstep::oracle {
namespace {

constexpr double kF16Unit = 0x1p-11;
constexpr double kF16Underflow = 0x1p-25;
constexpr double kBf16Unit = 0x1p-8;

Array magnitudes(Array array) {
  for (size_t i = 0; i < array.values.size(); ++i) {
    const double offset = array.offsets.empty() ? 0 : array.offsets[i];
    array.values[i] = std::abs(array.values[i] - offset) + std::abs(offset);
  }
  array.offsets.clear();
  return array;
}

Truth product(const Array& weight, const Array& x, std::optional<Downcast> declared,
              ThreadPool& pool) {
  return compute(Matmul{}, {{&weight, &x}, declared, &pool});
}

/// Allows `share` of `extra` more, at each value.
Truth widened(Truth truth, const Truth& extra, double share) {
  for (size_t i = 0; i < truth.bounds.size(); ++i) {
    truth.bounds[i] += share * std::abs(extra.result.values[i]);
    if (!truth.rms_units.empty()) {
      truth.rms_units[i] += share * std::abs(extra.result.values[i]);
    }
  }
  return truth;
}

struct Int8Blocks {
  size_t size;
  bool f16_scale;
};

double step_of(std::span<const double> block) {
  double largest = 0;
  for (const double value : block) {
    largest = std::max(largest, std::abs(value));
  }
  return largest / 127;
}

/// A value within four ulps of a tie may go either way, as x / d and x * (1 / d) do.
Truth int8_product(const Array& weight, const Array& x, Int8Blocks blocks, ThreadPool& pool) {
  Array rounded = x;
  Array doubts = x;
  for (size_t first = 0; first < x.values.size(); first += blocks.size) {
    const double step = round_to_f32(step_of(std::span(x.values).subspan(first, blocks.size)));
    const double stored = blocks.f16_scale ? round_to_format(step, 11, 15) : step;
    for (size_t i = first; i < first + blocks.size; ++i) {
      const double level = step == 0 ? 0 : x.values[i] / step;
      const double from_tie = std::abs(std::abs(level - std::nearbyint(level)) - 0.5);
      rounded.values[i] = std::nearbyint(level) * stored;
      doubts.values[i] = from_tie <= 8 * kUnit * std::abs(level) ? stored : 0;
    }
  }
  Truth truth = widened(product(weight, rounded, Downcast::kNone, pool),
                        product(magnitudes(weight), doubts, {}, pool), 1);
  if (!blocks.f16_scale || weight.offsets.empty()) {
    return truth;
  }
  // Beside such a scale stands the block's sum, in F16 too, which meets the weights' offsets.
  const Array offsets = magnitudes({weight.type, weight.offsets});
  return widened(truth, product(offsets, magnitudes(rounded), {}, pool), 2 * kF16Unit);
}

Truth with_f16_sums(Truth truth, int64_t terms) {
  // The unit of a tensor core's F32 sums is sqrt(K) + K / 4 times what this needs sqrt(K) of.
  const double root = std::sqrt(static_cast<double>(terms));
  for (double& unit : truth.rms_units) {
    unit *= kF16Unit / kUnit * root / (root + static_cast<double>(terms) / 4);
  }
  return truth;
}

Truth product_envelope(const Array& weight, const Array& x, ThreadPool& pool) {
  Truth truth = product(weight, x, Downcast::kNone, pool);
  if (!is_quantised(weight.type.dtype)) {
    // Below 2^-14, F16 has steps of one size.
    Array sizes = magnitudes(x);
    for (double& size : sizes.values) {
      size += kF16Underflow / (2 * kBf16Unit);
    }
    return widened(truth, product(magnitudes(weight), sizes, {}, pool), 2 * kBf16Unit);
  }
  const size_t block = info(weight.type.dtype).block_size;
  Array steps = x;
  for (size_t first = 0; first < x.values.size(); first += block) {
    // An F16 scale has such steps too, which the largest integer multiplies.
    std::ranges::fill(std::span(steps.values).subspan(first, block),
                      step_of(std::span(x.values).subspan(first, block)) + 127 * 0x1p-24);
  }
  return widened(truth, product(magnitudes(weight), steps, {}, pool), 0.5 + 127 * kF16Unit);
}

/// [pages, kv_heads, page, width] of [kv_heads, count, width].
Array paged(const Array& cells) {
  const int64_t heads = cells.shape()[0];
  const int64_t count = cells.shape()[1];
  Array cache = blank({ceil_div(count, kPageSize), heads, kPageSize, cells.width()}).result;
  for (int64_t row = 0; row < cells.rows(); ++row) {
    const int64_t cell = row % count;
    const int64_t place = (cell / kPageSize * heads + row / count) * kPageSize + cell % kPageSize;
    std::copy_n(cells.row(row), cells.width(), &cache.values[place * cells.width()]);
  }
  return cache;
}

Truth attend(const Array& queries, const Array& keys, const Array& values, float scale,
             Downcast downcast, ThreadPool& pool) {
  const Array token{{DType::kF32, {1, queries.rows(), queries.width()}}, queries.values};
  const Array paged_keys = paged(keys);
  const Array paged_values = paged(values);
  const Array position{{DType::kI32, {1}}, {static_cast<double>(keys.shape()[1] - 1)}};
  const Array sequence{{DType::kI32, {1}}, {0}};
  Array pages{{DType::kI32, {1, paged_keys.shape()[0]}}};
  for (int64_t page = 0; page < pages.width(); ++page) {
    pages.values.push_back(static_cast<double>(page));
  }
  return compute(
      Attention{scale},
      {{&token, &paged_keys, &paged_values, &position, &sequence, &pages}, downcast, &pool});
}

/// What attention's sums pass through, which F16 would round.
struct PartialSums {
  std::vector<double> largest;  ///< By output, in the order of the cells.
  std::vector<double> squares;  ///< Of its terms.
  double score_terms = 0;       ///< The largest sum of the magnitudes of a score's terms.

  PartialSums(const Array& queries, const Array& keys, const Array& values, double scale)
      : largest(queries.values.size()), squares(queries.values.size()) {
    const int64_t count = keys.shape()[1];
    const int64_t width = keys.width();
    for (int64_t head = 0; head < queries.rows(); ++head) {
      const int64_t first = head * keys.shape()[0] / queries.rows() * count;
      std::vector<double> scores(count);
      for (int64_t cell = 0; cell < count; ++cell) {
        double magnitude = 0;
        for (int64_t i = 0; i < width; ++i) {
          const double term = queries.row(head)[i] * keys.row(first + cell)[i] * scale;
          scores[cell] += term;
          magnitude += std::abs(term);
        }
        score_terms = std::max(score_terms, magnitude);
      }
      const SoftmaxWeights weights(scores, std::vector<double>(count), 0);
      for (int64_t i = 0, at = head * width; i < width; ++i, ++at) {
        double sum = 0;
        for (int64_t cell = 0; cell < count; ++cell) {
          const double term = weights.probabilities[cell] * values.row(first + cell)[i];
          sum += term;
          squares[at] += term * term;
          largest[at] = std::max(largest[at], std::abs(sum));
        }
      }
    }
  }
};

}  // namespace

PrecisionClasses product_classes(const Array& weight, const Array& x, bool f16_outputs,
                                 ThreadPool& pool) {
  PrecisionClasses classes{.envelope = [&] { return product_envelope(weight, x, pool); }};
  const auto add_float = [&](std::string_view name, Downcast downcast) {
    classes.known.push_back({name, [&, downcast] { return product(weight, x, downcast, pool); }});
  };
  const auto add_int8 = [&](std::string_view name, Int8Blocks blocks) {
    if (is_quantised(weight.type.dtype) && x.width() % static_cast<int64_t>(blocks.size) == 0) {
      classes.known.push_back(
          {name, [&, blocks] { return int8_product(weight, x, blocks, pool); }});
    }
  };
  add_float("f32", Downcast::kNone);
  add_int8("int8/32", {32, true});
  add_int8("int8/32 with an f32 scale", {32, false});
  add_int8("int8/256", {256, false});
  // The two differ only in range, so the weights' type decides which is the likelier.
  if (weight.type.dtype == DType::kF32) {
    add_float("tf32", Downcast::kTf32);
  }
  add_float("f16", Downcast::kF16);
  add_float("bf16", Downcast::kBf16);
  if (f16_outputs || weight.type.dtype == DType::kF16) {
    classes.known.push_back(
        {"f16 with f16 sums",
         [&] { return with_f16_sums(product(weight, x, Downcast::kF16, pool), x.width()); }, true});
  }
  return classes;
}

PrecisionClasses attention_classes(const Array& queries, const Array& keys, const Array& values,
                                   float scale, ThreadPool& pool) {
  const auto under = [&, scale](Downcast downcast) {
    return attend(queries, keys, values, scale, downcast, pool);
  };
  // Each key adds to the output, and may rescale it.
  const double roundings = 2 * static_cast<double>(keys.shape()[1]) + 2;
  const auto f16_sums = [&, scale, under, roundings] {
    const PartialSums sums(queries, keys, values, scale);
    Truth truth = under(Downcast::kF16);
    for (size_t i = 0; i < truth.rms_units.size(); ++i) {
      const double size = std::sqrt(sums.squares[i] + std::pow(truth.result.values[i], 2));
      truth.rms_units[i] += std::sqrt(roundings) * (kF16Unit * size + kF16Underflow);
    }
    return truth;
  };
  const auto envelope = [&, scale, under, roundings] {
    const PartialSums sums(queries, keys, values, scale);
    Truth truth = widened(under(Downcast::kF16),
                          attend(queries, keys, magnitudes(values), scale, Downcast::kF16, pool),
                          2 * std::expm1(4 * kF16Unit * sums.score_terms));
    // The sum of any run of cells is the difference of two partial sums.
    for (size_t i = 0; i < truth.bounds.size(); ++i) {
      truth.bounds[i] += roundings * (kF16Unit * 2 * sums.largest[i] + kF16Underflow);
    }
    return truth;
  };
  return {{{"f32", [under] { return under(Downcast::kNone); }},
           {"f16", [under] { return under(Downcast::kF16); }},
           {"f16 with f16 sums", f16_sums, true}},
          envelope};
}

PrecisionClasses row_classes(const Op& op, const Array& x, ThreadPool& pool) {
  // A fast exponential is off by about one ulp for each unit of its argument.
  constexpr double kFunctionRoundings = 256;
  const auto scaled = [&, op](double unit) {
    Truth truth = evaluate(op, {{&x}, Downcast::kNone, &pool});
    const double any_order =
        (static_cast<double>(x.width()) + kFunctionRoundings) / reduction_depth(x.width());
    for (double& bound : truth.bounds) {
      // Some flush subnormal results to zero.
      bound = bound * std::max(any_order, unit / kUnit / reduction_depth(x.width())) + 0x1p-126;
    }
    return truth;
  };
  return {{{"f32", [scaled] { return scaled(kUnit); }}},
          [scaled] { return scaled(2 * kBf16Unit); }};
}

}  // namespace lockstep::oracle
