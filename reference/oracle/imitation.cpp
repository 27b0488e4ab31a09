#include "reference/oracle/imitation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "engine/models/forward.h"
#include "reference/oracle/downcast.h"
#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

using enum Precision;

/// The chunked form of a delta net takes each log decay as a difference of running sums over up to
/// 64 tokens, and so rounds it at the size of such a sum. A chunk may start at any position, so
/// these are the sizes of sums that forget at that rate.
std::vector<double> sums_in_chunks(const std::vector<Array>& inputs) {
  constexpr double kKept = 1 - 1.0 / 64;
  const Array& log_decays = inputs[GatedDeltaNet::kLogDecays];
  std::map<std::pair<int64_t, int64_t>, double> running;  // By sequence and head.
  std::vector<double> sums;
  for (int64_t token = 0; token < log_decays.rows(); ++token) {
    for (int64_t head = 0; head < log_decays.width(); ++head) {
      double& sum = running[{inputs[GatedDeltaNet::kSequenceIds].index(token), head}];
      sum = kKept * sum + std::abs(log_decays.row(token)[head]);
      sums.push_back(sum);
    }
  }
  return sums;
}

/// To within an ulp. Logarithms that differ may round to one decay, and so share its error.
double with_rounded_exp(double log_decay, double stretch) {
  const double decay = round_to_format(std::exp(log_decay) * stretch, 23, 127) / stretch;
  return decay > 0 ? std::log(decay) : log_decay;
}

/// Float32 gets two fewer than it has, since a function may be a few ulps off. Truncation gets
/// three fewer, since its errors all go one way and add up.
int digits_of(Precision precision) {
  if (precision <= kInt16) {
    return 22;
  }
  return precision < kTf32Truncated ? 11 : 8;
}

/// An engine with int8 activations still multiplies float weights in their own format.
Precision precision_for(Precision matmul, DType weight_type) {
  if (matmul == kInt16 && weight_type != DType::kQ16) {
    return kF32;
  }
  if (!is_int8(matmul) || is_quantised(weight_type)) {
    return matmul;
  }
  return weight_type == DType::kBf16 ? kBf16 : kF16;
}

}  // namespace

Precision Rounding::coarsest() const {
  return std::max({matmul, attention, other, residual, cache_bits > 0 ? kInt8 : kF32});
}

Rounding Rounding::with_coarser_of(const Rounding& more) const {
  return {std::max(matmul, more.matmul),
          std::max(attention, more.attention),
          std::max(other, more.other),
          std::max(residual, more.residual),
          std::max(shifts, more.shifts),
          std::max(logits, more.logits),
          fewer_bits(cache_bits, more.cache_bits)};
}

Imitation::Imitation(const Rounding& rounding, int64_t draw)
    : rounding_(rounding),
      draw_(draw),
      random_(draw, "imitation"),
      stretch_(draw == 0 ? 1 : 1 + random_.uniform() / 8) {}

void Imitation::round_state(GraphRequest& request) {
  request.state_stretch = stretch_;
  repeats_errors_ = true;
}

math::Random Imitation::errors_of(double value) const {
  return {math::mix(draw_) + std::bit_cast<uint32_t>(static_cast<float>(value)), ""};
}

/// An overflow is left out: it is a bug, and must not widen what rounding is allowed.
void Imitation::round(Array& array, Precision precision) const {
  const int digits = digits_of(precision);
  const int max_exponent = digits == 11 && precision != kTf32 ? 15 : 127;
  for (double& value : array.values) {
    const double rounded = round_to_format(value * stretch_, digits, max_exponent) / stretch_;
    value = std::isinf(rounded) ? value : rounded;
  }
}

void Imitation::round_to_int8(Array& x, DType weight_type) const {
  // With unrounded sums an error meets a weight's stored integer, which is not centred on zero.
  const double gain = precision_ == kInt8UnroundedSums && weight_type != DType::kQ8_0 ? 3 : 1;
  const int64_t blocks = precision_ >= kInt8Blocks256 ? info(weight_type).block_size : kBlockSize;
  const int64_t size = precision_ == kInt8Rows ? x.width() : blocks;
  for (int64_t first = 0; first < std::ssize(x.values); first += size) {
    const std::span<double> block(&x.values[first], size);
    double largest = 0;
    for (const double value : block) {
      largest = std::max(largest, std::abs(value));
    }
    const double step = largest / 127 * stretch_;
    const double stored = precision_ == kInt8F32Scale ? step : round_to_format(step, 11, 15);
    for (double& value : block) {
      value +=
          step == 0 || std::isinf(stored) ? 0 : gain * (std::rint(value / step) * stored - value);
    }
  }
}

/// The low slices' product is left out, which is as if a low slice met weights that are a little
/// off. Theirs is some 74 steps, of the 2,000 to 10,000 of a usual weight.
void Imitation::round_to_int16(Array& x) {
  constexpr double kWeightError = 0.03;
  x = downcast_values(std::move(x), Downcast::kInt16Activations);
  for (size_t i = 0; i < x.values.size(); ++i) {
    x.values[i] += kWeightError * x.low_slices[i] * random_.normal();
  }
}

void Imitation::round_to_blocks(Array& array, int32_t bits) const {
  for (size_t first = 0; first < array.values.size(); first += kBlockSize) {
    const auto block =
        std::span(array.values)
            .subspan(first, std::min<size_t>(kBlockSize, array.values.size() - first));
    const double largest =
        std::abs(std::ranges::max(block, {}, [](double x) { return std::abs(x); }));
    const double step = largest / (std::ldexp(1, bits - 1) - 1) * stretch_;
    for (double& value : block) {
      value = step == 0 ? 0 : std::rint(value / step) * step;
    }
  }
}

void Imitation::round_cells(Array& cells, DType cache_type) {
  const Precision precision =
      std::max(rounding_.attention, cache_type == DType::kF16 ? kF16 : kF32);
  const double unit = std::ldexp(1, -digits_of(precision));
  const double shifted = unit * std::sqrt(rounding_.shifts) / 2;
  for (int64_t row = 0; row < cells.rows(); ++row) {
    // A score or a probability that is stored in 16 bits has one error for all of its cell.
    const double shared = rounding_.attention == kF32 ? 0 : unit * random_.normal() / 2;
    for (double& value : std::span(&cells.values[row * cells.width()], cells.width())) {
      value *= 1 + shared + (rounding_.shifts > 0 ? shifted * random_.normal() : 0);
    }
  }
  round(cells, precision);
  if (rounding_.cache_bits > 0) {
    const Array before = cells;
    round_to_blocks(cells, rounding_.cache_bits);
    // Each shift quantises the keys again.
    for (size_t i = 0; i < cells.values.size(); ++i) {
      cells.values[i] +=
          (cells.values[i] - before.values[i]) * (std::sqrt(1 + rounding_.shifts) - 1);
    }
  }
}

/// As if each sum ran from its first term to its last, which is the worst of the usual orders. In a
/// 16-bit format the weights or the probabilities are rounded too, which comes to one more such
/// error.
void Imitation::add_sum_errors(Array& sums, Precision precision) {
  const double operand_unit =
      precision <= kInt16 || is_int8(precision) ? 0 : std::ldexp(1, -digits_of(precision));
  const double unit = precision == kF16Sums ? 0x1p-11 : kUnit;
  const int64_t rows_per_count = sums.rows() / std::ssize(terms_);
  for (int64_t row = 0; row < sums.rows(); ++row) {
    const std::span<double> values(&sums.values[row * sums.width()], sums.width());
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const double variance =
        terms_[row / rows_per_count] * unit * unit + operand_unit * operand_unit;
    const double deviation = std::sqrt(variance * squares / static_cast<double>(values.size())) / 2;
    math::Random errors = errors_of(squares);
    for (double& value : values) {
      value += deviation * (repeats_errors_ ? errors : random_).normal();
    }
  }
}

void Imitation::before(const Node& node, std::vector<Array>& inputs) {
  if (is_one_of<Matmul, ExpertMatmul>(node.op)) {
    const DType weight_type = inputs[0].type.dtype;
    precision_ = precision_for(rounding_.matmul, weight_type);
    if (precision_ == kInt16) {
      round_to_int16(inputs[1]);
    } else {
      is_int8(precision_) ? round_to_int8(inputs[1], weight_type) : round(inputs[1], precision_);
    }
    // Kernels that sum in F16 do so for several terms at a time.
    terms_ = {static_cast<double>(inputs[1].width()) / (precision_ == kF16Sums ? 16 : 1)};
  } else if (is_one_of<Attention>(node.op)) {
    const bool has_f16_keys = inputs[Attention::kKeys].type.dtype == DType::kF16;
    round(inputs[Attention::kQueries], std::max(rounding_.attention, has_f16_keys ? kF16 : kF32));
    if (rounding_.cache_bits > 0) {
      round_to_blocks(inputs[Attention::kQueries], 8);
    }
    terms_ = inputs[Attention::kPositions].values;
  } else if (is_one_of<CacheWrite>(node.op)) {
    round_cells(inputs[1], inputs[0].type.dtype);
  } else if (is_one_of<GatedDeltaNet>(node.op)) {
    // A rounded decay scales the whole state, so its errors add up while the head remembers.
    std::vector<double>& log_decays = inputs[GatedDeltaNet::kLogDecays].values;
    const std::vector<double> sums = sums_in_chunks(inputs);
    for (size_t index = 0; index < sums.size(); ++index) {
      log_decays[index] =
          with_rounded_exp(log_decays[index], stretch_) + kUnit * sums[index] * random_.normal();
    }
    terms_ = {static_cast<double>(inputs[GatedDeltaNet::kKeys].width())};
  } else if (is_one_of<RopeTable>(node.op)) {
    for (double& position : inputs[0].values) {
      position *= 1 + 4 * kUnit * random_.normal();  // Engines compute the angles in float32.
    }
  }
}

void Imitation::after(const Node& node, Array& output) {
  Precision precision = rounding_.other;
  if (is_one_of<CacheWrite, Route, IdentityRoutes, Concat>(node.op)) {
    return;
  }
  if (is_one_of<Matmul, ExpertMatmul>(node.op)) {
    add_sum_errors(output, precision_);
    precision = is_int8(precision_) ? kF32 : precision_;
  } else if (is_one_of<Attention>(node.op)) {
    add_sum_errors(output, rounding_.attention);
    precision = rounding_.attention;
  } else if (is_one_of<GatedDeltaNet>(node.op)) {
    add_sum_errors(output, kF32);
  } else if (is_one_of<GetRows>(node.op)) {
    precision = is_int8(rounding_.matmul) ? kF32 : rounding_.matmul;
  } else if (is_one_of<Add, ExpertBias>(node.op)) {
    precision = kF32;
  }
  round(output, std::max({precision, rounding_.residual,
                          node.role == kLogitsRole ? rounding_.logits : kF32}));
}

}  // namespace lockstep::oracle
