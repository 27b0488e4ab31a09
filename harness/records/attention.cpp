// Records of the ops on the KV cache. Pages are shuffled, and dead cells hold NaN.
#include <algorithm>
#include <cmath>

#include "harness/records/record.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using enum Parameter::Kind;

/// Which sequence and position each token has.
struct Traffic {
  std::vector<int32_t> sequences;
  std::vector<int32_t> positions;
  std::vector<int32_t> lengths;  ///< Of each sequence, after the last token.
};

/// Each further sequence has 37 more keys behind it, so that none lines up with another.
Traffic make_traffic(const Parameters& parameters, Inputs& inputs) {
  const int64_t count = parameters.count("sequences");
  check_size({count, parameters.count("past") + 37 * count + inputs.tokens()});
  Traffic traffic;
  for (int64_t sequence = 0; sequence < count; ++sequence) {
    traffic.lengths.push_back(static_cast<int32_t>(parameters.count("past") + 37 * sequence));
  }
  const std::string& order = parameters.word("order");
  for (int64_t token = 0; token < inputs.tokens(); ++token) {
    const int64_t sequence =
        order == "interleaved" ? inputs.random().below(count) : token * count / inputs.tokens();
    const bool blind = order == "blind" && token % 5 == 2;
    traffic.sequences.push_back(static_cast<int32_t>(sequence));
    traffic.positions.push_back(blind ? -1 : traffic.lengths[sequence]++);
  }
  return traffic;
}

/// `cells` in the cache's type, with NaN past each page's `live` count.
Tensor make_cache(Tensor cells, DType dtype, const std::vector<int64_t>& live) {
  constexpr float kLargestHalf = 65504;
  const Shape shape = cells.shape();
  int64_t index = 0;
  for (float& value : cells.values<float>()) {
    const int64_t row = index++ / shape.width();
    const bool alive = row % kPageSize < live[row / (shape[1] * kPageSize)];
    const float finite = std::isfinite(value) ? std::clamp(value, -kLargestHalf, kLargestHalf) : 0;
    value = alive ? finite : NAN;
  }
  return Tensor::from_floats({dtype, shape}, cells.values<float>());
}

Problem attention(const Parameters& parameters, Inputs& inputs) {
  const Traffic traffic = make_traffic(parameters, inputs);
  const int64_t sequences = std::ssize(traffic.lengths);
  const int64_t blocks = *std::ranges::max_element(traffic.lengths) / kPageSize + 1;
  std::vector<int32_t> table = inputs.permutation(sequences * blocks);
  std::vector<int64_t> live(table.size());
  for (int64_t entry = 0; entry < std::ssize(table); ++entry) {
    live[table[entry]] = traffic.lengths[entry / blocks] - entry % blocks * kPageSize;
    table[entry] = live[table[entry]] > 0 ? table[entry] : -1;
  }

  const int64_t width = parameters.count("width");
  const DType dtype = parse_cache_type(parameters.word("kv_type"));
  const Shape cache = {sequences * blocks, parameters.count("kv_heads"), kPageSize, width};
  return {Attention{1 / std::sqrt(static_cast<float>(width)), parameters.count("window")},
          {{kPerToken, inputs.activations({inputs.tokens(), parameters.count("heads"), width})},
           {kKeyCache, make_cache(inputs.normal(cache), dtype, live)},
           {kShared, make_cache(inputs.activations(cache), dtype, live)},
           {kPerToken, indices(traffic.positions)},
           {kPerToken, indices(traffic.sequences)},
           {kShared, indices(table, {sequences, blocks})}}};
}

/// The cache starts full, so that a stray write shows.
Problem cache_write(const Parameters& parameters, Inputs& inputs) {
  const Shape shape = {inputs.tokens() / kPageSize + 2, parameters.count("kv_heads"), kPageSize,
                       parameters.count("width")};
  const DType dtype = parse_cache_type(parameters.word("kv_type"));
  Tensor cache = Tensor::from_floats({dtype, shape}, inputs.normal(shape).values<float>());
  std::vector<int32_t> cells = inputs.permutation(shape[0] * kPageSize);
  cells.resize(inputs.tokens());
  return {CacheWrite{},
          {{parameters.word("cache") == "keys" ? kKeyCache : kShared, std::move(cache)},
           {kPerToken, inputs.activations({inputs.tokens(), shape[1], shape[3]})},
           {kPerToken, indices(cells)}}};
}

/// The cache holds the case's pattern, and the cells are those of a cache_write.
Problem cache_read(const Parameters& parameters, Inputs& inputs) {
  std::vector<Operand> operands = cache_write(parameters, inputs).operands;
  const TensorType type = operands[0].tensor.type();
  operands[0].tensor = Tensor::from_floats(type, inputs.activations(type.shape).values<float>());
  return {CacheRead{}, {operands[0], operands[2]}};
}

/// Each query head meets the keys of one KV head and one sequence.
double attention_steps(const Parameters& parameters, int64_t tokens) {
  return parameters.product({"heads", "width"}) *
         (parameters.product({"past"}) + static_cast<double>(tokens));
}

}  // namespace

std::vector<Record> attention_records() {
  const Parameter kv_type{"kv_type", kWord, "f16", {"f16", "f32"}};
  const Parameter kv_heads{"kv_heads", kPositive, "2"};
  const Parameter width{"width", kPositive, "64"};
  const Parameter cache{"cache", kWord, "keys", {"keys", "values"}};
  return {
      {Attention::kName,
       {kv_type,
        {"heads", kPositive, "4"},
        kv_heads,
        width,
        {"past", kCount, "0"},
        {"window", kCount, "0", {}, true},
        {"sequences", kPositive, "2"},
        {"order", kWord, "packed", {"packed", "interleaved", "blind"}}},
       attention,
       attention_steps},
      {CacheWrite::kName, {kv_type, kv_heads, width, cache}, cache_write},
      {CacheRead::kName, {kv_type, kv_heads, width, cache}, cache_read},
  };
}

}  // namespace lockstep
