#include "reference/oracle/classes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "reference/oracle/downcast.h"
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

/// A matmul or an expert_matmul, to be computed on other weights and activations too.
struct MatmulRequest {
  Op op;
  Request inputs;

  const Array& weight() const { return inputs[0]; }
  const Array& x() const { return inputs[1]; }

  Truth of(const Array& weights, const Array& activations, std::optional<Downcast> declared) const {
    Request request{inputs.inputs, declared, inputs.pool};
    request.inputs[0] = &weights;
    request.inputs[1] = &activations;
    return evaluate(op, request);
  }
};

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
  bool unrounded_sums = false;
};

/// For each weight, the part that a kernel may multiply by the sum of a block of activations: its
/// offset, or the value of a stored zero. Empty if the format has neither.
Array shared_parts(const Array& weight) {
  Array parts{weight.type, weight.offsets};
  for (const double minimum : weight.minima) {
    parts.values.insert(parts.values.end(), kBlockSize, minimum);
  }
  return parts;
}

double step_of(std::span<const double> block) {
  double largest = 0;
  for (const double value : block) {
    largest = std::max(largest, std::abs(value));
  }
  return largest / 127;
}

/// The values, and how far each could be off. One within four ulps of a tie may go either way, as
/// x / d and x * (1 / d) do.
std::pair<Array, Array> rounded_to_int8(const Array& x, Int8Blocks blocks) {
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
  return {std::move(rounded), std::move(doubts)};
}

/// The integers of Q3_K and Q6_K are stored with a bias, about as large as the largest of 16. A
/// kernel may add the bias's share in float32, where it cancels.
Truth with_cancelling_bias(Truth truth, const MatmulRequest& matmul, const Array& x) {
  constexpr size_t kGroup = 16;
  Array biases = matmul.weight();
  for (size_t first = 0; first < biases.values.size(); first += kGroup) {
    const std::span group = std::span(biases.values).subspan(first, kGroup);
    std::ranges::fill(group, 127 * step_of(group));
  }
  const Truth sizes = matmul.of(biases, magnitudes(x), {});
  const double share = 2 * roundings(static_cast<double>(x.width()) / 256 + 4);
  for (size_t i = 0; i < truth.bounds.size(); ++i) {
    truth.bounds[i] += share * sizes.result.values[i];
  }
  return truth;
}

Array squared(Array array) {
  std::ranges::transform(array.values, array.values.begin(),
                         [](double value) { return value * value; });
  return array;
}

/// For errors that are independent of each other, and each at most a term of these operands. Each
/// is shared by a run of `length` terms.
Truth with_errors(Truth truth, const MatmulRequest& matmul, const Array& weights, const Array& x,
                  double length) {
  const Truth worst = matmul.of(weights, x, {});
  const Truth squares = matmul.of(squared(weights), squared(x), {});
  for (size_t i = 0; i < truth.bounds.size(); ++i) {
    truth.bounds[i] += worst.result.values[i];
    truth.rms_units[i] += std::sqrt(length * squares.result.values[i]) / 2;
  }
  return truth;
}

/// Beside an F16 scale stand the sums of its block of `x`, in F16 too, which multiply `shared`.
Truth with_f16_block_sums(const Truth& truth, const MatmulRequest& matmul, const Array& shared,
                          const Array& x) {
  const size_t length = matmul.weight().type.dtype == DType::kQ2K ? kBlockSize / 2 : kBlockSize;
  Array errors = x;  // Of each sum, shared among its values.
  for (size_t first = 0; first < x.values.size(); first += length) {
    const auto block = std::span(x.values).subspan(first, length);
    const double step = step_of(std::span(matmul.x().values).subspan(first, length));
    // The sum may be of the scale from before its rounding, which is far off if it underflows.
    std::fill_n(&errors.values[first], length,
                2 * kF16Unit * std::abs(std::reduce(block.begin(), block.end())) /
                        static_cast<double>(length) +
                    (step > 0 && step < 0x1p-14 ? 128 * kF16Underflow : 0));
  }
  return with_errors(truth, matmul, magnitudes(shared), errors, static_cast<double>(length));
}

/// Where weights have offsets, a kernel may multiply pairs of scales in F16.
Truth with_f16_scale_products(const Truth& truth, const MatmulRequest& matmul, const Array& x) {
  Array errors = magnitudes(x);
  std::ranges::transform(errors.values, errors.values.begin(),
                         [](double size) { return kF16Unit * size; });
  return with_errors(truth, matmul, magnitudes(matmul.weight()), errors, 1);
}

Truth int8_matmul(const MatmulRequest& matmul, Int8Blocks blocks) {
  const Array& weight = matmul.weight();
  const Array& x = matmul.x();
  const auto [rounded, doubts] = rounded_to_int8(x, blocks);
  Truth truth = widened(matmul.of(weight, rounded, Downcast::kNone),
                        matmul.of(magnitudes(weight), doubts, {}), 1);
  if (weight.type.dtype == DType::kQ3K || weight.type.dtype == DType::kQ6K) {
    return with_cancelling_bias(truth, matmul, rounded);
  }
  const Array shared = shared_parts(weight);
  if (!blocks.f16_scale || shared.values.empty()) {
    return truth;
  }
  if (blocks.unrounded_sums) {
    Array remainders = x;
    std::ranges::transform(x.values, rounded.values, remainders.values.begin(), std::minus{});
    std::ranges::transform(truth.result.values, matmul.of(shared, remainders, {}).result.values,
                           truth.result.values.begin(), std::plus{});
    truth = widened(truth, matmul.of(magnitudes(shared), doubts, {}), 1);
  }
  if (!weight.offsets.empty()) {
    truth = with_f16_scale_products(truth, matmul, rounded);
  }
  return with_f16_block_sums(truth, matmul, shared, blocks.unrounded_sums ? x : rounded);
}

Array truncated(Array array) {
  constexpr uint64_t kDroppedBits = (uint64_t{1} << 42U) - 1;
  for (double& value : array.values) {
    value = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & ~kDroppedBits);
  }
  return array;
}

Truth with_f16_sums(Truth truth, int64_t terms) {
  // The unit of a tensor core's F32 sums is sqrt(K) + K / 4 times what this needs sqrt(K) of.
  const double root = std::sqrt(static_cast<double>(terms));
  for (double& unit : truth.rms_units) {
    unit *= kF16Unit / kUnit * root / (root + static_cast<double>(terms) / 4);
  }
  return truth;
}

Truth matmul_envelope(const MatmulRequest& matmul) {
  const Array& weight = matmul.weight();
  const Array& x = matmul.x();
  Truth truth = matmul.of(weight, x, Downcast::kNone);
  if (!is_quantised(weight.type.dtype)) {
    // Below 2^-14, F16 has steps of one size.
    Array sizes = magnitudes(x);
    for (double& size : sizes.values) {
      size += kF16Underflow / (2 * kBf16Unit);
    }
    return widened(truth, matmul.of(magnitudes(weight), sizes, {}), 2 * kBf16Unit);
  }
  const size_t block = info(weight.type.dtype).block_size;
  Array steps = x;
  for (size_t first = 0; first < x.values.size(); first += block) {
    // An F16 scale has such steps too, which the largest integer multiplies.
    std::ranges::fill(std::span(steps.values).subspan(first, block),
                      step_of(std::span(x.values).subspan(first, block)) + 127 * 0x1p-24);
  }
  return widened(truth, matmul.of(magnitudes(weight), steps, {}), 0.5 + 127 * kF16Unit);
}

PrecisionClasses matmul_classes(const MatmulRequest& matmul, bool f16_outputs) {
  const DType weight_type = matmul.weight().type.dtype;
  const int64_t terms = matmul.x().width();
  const auto under = [matmul](Downcast downcast) {
    return matmul.of(matmul.weight(), matmul.x(), downcast);
  };
  PrecisionClasses classes{.envelope = [matmul] { return matmul_envelope(matmul); }};
  const auto add_float = [&](Downcast downcast) {
    classes.known.push_back(
        {precision_of(downcast), [under, downcast] { return under(downcast); }});
  };
  const auto add_int8 = [&](Precision precision, Int8Blocks blocks) {
    if (is_quantised(weight_type) && terms % static_cast<int64_t>(blocks.size) == 0) {
      classes.known.push_back(
          {precision, [matmul, blocks] { return int8_matmul(matmul, blocks); }});
    }
  };
  add_float(Downcast::kNone);
  add_int8(Precision::kInt8, {32, true});
  add_int8(Precision::kInt8F32Scale, {32, false});
  if (weight_type == DType::kQ2K) {
    add_int8(Precision::kInt8Blocks64, {64, true});
  }
  add_int8(Precision::kInt8Blocks256, {256, false});
  add_int8(Precision::kInt8Rows, {static_cast<size_t>(terms), false});
  if (!matmul.weight().offsets.empty() || !matmul.weight().minima.empty()) {
    add_int8(Precision::kInt8UnroundedSums, {32, true, true});
  }
  // The two differ only in range, so the weights' type decides which is the likelier.
  if (weight_type == DType::kF32) {
    add_float(Downcast::kTf32);
    classes.known.push_back({Precision::kTf32Truncated, [matmul] {
                               return matmul.of(truncated(matmul.weight()), truncated(matmul.x()),
                                                Downcast::kTf32);
                             }});
  }
  add_float(Downcast::kF16);
  add_float(Downcast::kBf16);
  for (const auto& [precision, downcast] :
       {std::pair(Precision::kF16Activations, Downcast::kF16),
        std::pair(Precision::kBf16Activations, Downcast::kBf16)}) {
    classes.known.push_back(
        {precision, [matmul, format = downcast] {
           return matmul.of(matmul.weight(), downcast_values(matmul.x(), format), Downcast::kNone);
         }});
  }
  if (f16_outputs || weight_type == DType::kF16) {
    classes.known.push_back({Precision::kF16Sums,
                             [under, terms] { return with_f16_sums(under(Downcast::kF16), terms); },
                             true});
  }
  return classes;
}

/// What attention's sums pass through, which F16 would round. The lists are by output.
struct PartialSums {
  std::vector<double> largest;    ///< In the order of the cells.
  std::vector<double> squares;    ///< Of its terms.
  std::vector<double> roundings;  ///< Each key adds to the output, and may rescale it.
  double score_terms = 0;         ///< The largest sum of the magnitudes of a score's terms.

  PartialSums(const Attention& op, const Request& inputs) {
    const Shape& queries = inputs[Attention::kQueries].shape();
    for (int64_t row = 0; row < queries.rows(); ++row) {
      add_query(visible_keys(inputs, op.window, row / queries[1], row % queries[1]), op.scale);
    }
  }

  void add_query(const VisibleKeys& visible, double scale) {
    const size_t count = visible.values.size();
    std::vector<double> scores(visible.keys.size());
    for (size_t cell = 0; cell < scores.size(); ++cell) {
      double magnitude = 0;
      for (int64_t i = 0; i < visible.key_width; ++i) {
        const double term = visible.query[i] * visible.keys[cell][i] * scale;
        scores[cell] += term;
        magnitude += std::abs(term);
      }
      score_terms = std::max(score_terms, magnitude);
    }
    scores.resize(count, visible.sink.value_or(0));
    const SoftmaxWeights weights(scores, std::vector<double>(count), 0);
    for (int64_t i = 0; i < visible.value_width; ++i) {
      largest.push_back(0);
      squares.push_back(0);
      roundings.push_back(2 * static_cast<double>(count) + 2);
      double sum = 0;
      for (size_t cell = 0; cell < count; ++cell) {
        const double term = weights.probabilities[cell] * visible.values[cell][i];
        sum += term;
        squares.back() += term * term;
        largest.back() = std::max(largest.back(), std::abs(sum));
      }
    }
  }
};

Truth attention_with_f16_sums(const Attention& op, const Request& inputs) {
  const PartialSums sums(op, inputs);
  Truth truth = compute(op, {inputs.inputs, Downcast::kF16, inputs.pool});
  for (size_t i = 0; i < truth.rms_units.size(); ++i) {
    const double size = std::sqrt(sums.squares[i] + std::pow(truth.result.values[i], 2));
    truth.rms_units[i] += std::sqrt(sums.roundings[i]) * (kF16Unit * size + kF16Underflow);
  }
  return truth;
}

Truth attention_with_int8_queries(const Attention& op, Request inputs) {
  const Array queries = rounded_to_int8(inputs[Attention::kQueries], {kBlockSize, true}).first;
  inputs.inputs[Attention::kQueries] = &queries;
  return attention_with_f16_sums(op, inputs);
}

PrecisionClasses attention_classes(const Attention& op, const Request& inputs,
                                   const OutputFacts& facts) {
  const auto under = [op, inputs](Downcast downcast) {
    return compute(op, {inputs.inputs, downcast, inputs.pool});
  };
  const double unit =
      facts.stored == Precision::kBf16 || facts.has_quantised_keys ? kBf16Unit : kF16Unit;
  const auto envelope = [op, inputs, under, unit] {
    const PartialSums sums(op, inputs);
    const Array sizes = magnitudes(inputs[Attention::kValues]);
    Request of_sizes{inputs.inputs, Downcast::kF16, inputs.pool};
    of_sizes.inputs[Attention::kValues] = &sizes;
    Truth truth = widened(under(Downcast::kF16), compute(op, of_sizes),
                          2 * std::expm1(4 * unit * sums.score_terms));
    // The sum of any run of cells is the difference of two partial sums.
    for (size_t i = 0; i < truth.bounds.size(); ++i) {
      truth.bounds[i] += sums.roundings[i] * (kF16Unit * 2 * sums.largest[i] + kF16Underflow);
    }
    return truth;
  };
  PrecisionClasses classes{
      {{Precision::kF32, [under] { return under(Downcast::kNone); }},
       {Precision::kF16, [under] { return under(Downcast::kF16); }},
       {Precision::kF16Sums, [op, inputs] { return attention_with_f16_sums(op, inputs); }, true},
       {Precision::kBf16, [under] { return under(Downcast::kBf16); }}},
      envelope};
  if (facts.has_quantised_keys && inputs[Attention::kQueries].width() % kBlockSize == 0) {
    classes.known.push_back(
        {Precision::kInt8, [op, inputs] { return attention_with_int8_queries(op, inputs); }, true});
  }
  return classes;
}

PrecisionClasses out_prod_classes(const Op& op, const Request& inputs) {
  const auto under = [op, inputs](Downcast downcast) {
    return [=] { return evaluate(op, {inputs.inputs, downcast, inputs.pool}); };
  };
  const auto cut = [op, inputs] {
    const std::array operands = {truncated(inputs[0]), truncated(inputs[1])};
    return evaluate(op, {{operands.data(), &operands[1]}, Downcast::kTf32, inputs.pool});
  };
  return {{{Precision::kF32, under(Downcast::kNone)},
           {Precision::kTf32, under(Downcast::kTf32)},
           {Precision::kTf32Truncated, cut},
           {Precision::kF16, under(Downcast::kF16)},
           {Precision::kBf16, under(Downcast::kBf16)}},
          under(Downcast::kBf16)};
}

/// In any order: a term may pass through as many additions as there are terms.
PrecisionClasses broadcast_back_classes(const BroadcastBack& op, const Request& inputs) {
  const auto truth = [op, inputs] {
    const Array sizes = magnitudes(inputs[0]);
    const Truth of_sizes = compute(op, {{&sizes}, {}, inputs.pool});
    const int64_t terms = std::ssize(sizes.values) / std::ssize(of_sizes.bounds);
    return widened(compute(op, inputs), of_sizes, roundings(static_cast<double>(terms - 1)));
  };
  return {{{Precision::kF32, truth}}, truth};
}

/// A fast exponential is off by about one ulp for each unit of its argument.
constexpr double kFunctionRoundings = 256;

/// With sums in any order, and functions that are a few ulps off.
PrecisionClasses row_classes(const Op& op, const Request& inputs) {
  const auto scaled = [op, inputs](double unit) {
    Truth truth = evaluate(op, {inputs.inputs, Downcast::kNone, inputs.pool});
    const int64_t width = inputs[is_one_of<CrossEntropyBack>(op) ? 1 : 0].width();
    const double any_order =
        (static_cast<double>(width) + kFunctionRoundings) / reduction_depth(width);
    for (double& bound : truth.bounds) {
      // Some flush subnormal results to zero.
      bound = bound * std::max(any_order, unit / kUnit / reduction_depth(width)) + 0x1p-126;
    }
    return truth;
  };
  return {{{Precision::kF32, [scaled] { return scaled(kUnit); }}},
          [scaled] { return scaled(2 * kBf16Unit); }};
}

/// With sums in any order. The chunked form's decays are differences of running sums, and so are
/// further off than one exponential.
PrecisionClasses delta_rule_classes(const GatedDeltaNet& op, const Request& inputs) {
  const auto with_roundings_of = [op, inputs](double unit) {
    const Request asked{inputs.inputs, Downcast::kNone, inputs.pool};
    const auto terms = static_cast<double>(inputs[GatedDeltaNet::kKeys].width());
    return delta_rule(op, asked,
                      unit == kUnit ? DeltaRounding{terms, kFunctionRoundings}
                                    : DeltaRounding{1, 1, unit / kUnit});
  };
  return {{{Precision::kF32, [with_roundings_of] { return with_roundings_of(kUnit); }}},
          [with_roundings_of] { return with_roundings_of(kBf16Unit); }};
}

/// Activations, gates, adds and RoPE. Engines have many formulas for them, some of which cancel, so
/// a value's error is measured by its row's size too. Activations may come from a table in F16.
PrecisionClasses elementwise_classes(const Op& op, const Request& inputs,
                                     const OutputFacts& facts) {
  const auto within = [op, inputs, facts](double share, double underflow = 0x1p-126) {
    Truth truth = evaluate(op, {inputs.inputs, {}, inputs.pool});
    const Array& y = truth.result;
    for (int64_t row = 0; row < y.rows(); ++row) {
      const std::span<const double> values(y.row(row), y.width());
      const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
      const double mean_size = std::sqrt(squares / static_cast<double>(y.width()));
      const double largest = 127 * step_of(values);
      for (int64_t i = 0; i < y.width(); ++i) {
        // A rotation mixes two values, and its angle's error follows the larger.
        double size = is_one_of<Rope, RopeBack>(op) ? largest : std::abs(values[i]) + mean_size;
        double angle_error = facts.angle_error;
        if (const auto* table = std::get_if<RopeTable>(&op)) {
          // A pair's frequency may be the product of all those before it.
          const auto pair = static_cast<double>(i);
          size = table->magnitude;
          angle_error = 0x1p-21 * (1 + pair / 2) * inputs[0].values[row / 2] *
                        std::pow(table->base, -pair / static_cast<double>(table->pairs));
        }
        truth.bounds[row * y.width() + i] = (share + angle_error) * size + underflow;
      }
    }
    return truth;
  };
  PrecisionClasses classes{
      {{Precision::kF32, [within] { return within(kFunctionRoundings * kUnit); }},
       {Precision::kF16, [within] { return within(2 * kF16Unit, 2 * kF16Underflow); }}},
      [within] { return within(16 * kBf16Unit); }};
  if (facts.stored == Precision::kBf16) {
    classes.known.push_back({Precision::kBf16, [within] { return within(3 * kBf16Unit); }});
  }
  return classes;
}

PrecisionClasses exact_class(const Op& op, const Request& inputs) {
  const auto truth = [op, inputs] {
    return evaluate(op, {inputs.inputs, Downcast::kNone, inputs.pool});
  };
  return {{{Precision::kF32, truth}}, truth};
}

/// Each class once more, for a kernel that rounds its output to a 16-bit format.
PrecisionClasses with_rounded_output(PrecisionClasses classes, Precision stored) {
  if (stored == Precision::kF32) {
    return classes;
  }
  const auto rounded = [stored](const std::function<Truth()>& exact) {
    return [stored, exact] {
      Truth sizes = exact();
      const Truth truth = sizes;
      for (double& size : sizes.result.values) {
        size = std::abs(size) + kF16Underflow / kF16Unit;
      }
      return widened(truth, sizes, stored == Precision::kBf16 ? kBf16Unit : kF16Unit);
    };
  };
  for (const PrecisionClass& plain : std::vector(classes.known)) {
    classes.known.push_back(
        {std::max(plain.precision, stored), rounded(plain.truth), plain.by_rms_alone});
  }
  std::ranges::stable_partition(classes.known, std::not_fn(&PrecisionClass::by_rms_alone));
  classes.envelope = rounded(classes.envelope);
  return classes;
}

}  // namespace

bool has_precision_classes(const Op& op) {
  return !is_one_of<GetRows, CacheRead, CacheWrite>(op);
}

PrecisionClasses precision_classes(const Op& op, const Request& inputs, const OutputFacts& facts) {
  LOCKSTEP_ASSERT(has_precision_classes(op));
  const Precision stored = facts.stored;
  if (is_one_of<Matmul, ExpertMatmul>(op)) {
    return with_rounded_output(matmul_classes({op, inputs}, stored == Precision::kF16), stored);
  }
  if (const auto* attention = std::get_if<Attention>(&op)) {
    return with_rounded_output(attention_classes(*attention, inputs, facts), stored);
  }
  if (const auto* delta_net = std::get_if<GatedDeltaNet>(&op)) {
    return with_rounded_output(delta_rule_classes(*delta_net, inputs), stored);
  }
  if (is_one_of<CausalConv>(op)) {
    return with_rounded_output(exact_class(op, inputs), stored);
  }
  if (is_one_of<OutProd>(op)) {
    return out_prod_classes(op, inputs);
  }
  if (const auto* sums = std::get_if<BroadcastBack>(&op)) {
    return broadcast_back_classes(*sums, inputs);
  }
  if (is_one_of<RmsNorm, LayerNorm, Softmax, RmsNormBack, SoftmaxBack, CrossEntropy,
                CrossEntropyBack>(op)) {
    return with_rounded_output(row_classes(op, inputs), stored);
  }
  return is_one_of<Route, IdentityRoutes, GetRowsBack, ExpertSum, MeanRows, Concat>(op)
             ? exact_class(op, inputs)
             : elementwise_classes(op, inputs, facts);
}

}  // namespace lockstep::oracle
