// Records of the ops on the KV cache. Pages are shuffled, and dead cells hold NaN.
#include <algorithm>
#include <cmath>
#include <set>

#include "engine/base/portable.h"
#include "engine/runtime/device.h"
#include "harness/ops/record.h"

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

OpInstance attention(const Parameters& parameters, Inputs& inputs) {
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
  Shape values = cache;
  values[3] = parameters.count("value_width") > 0 ? parameters.count("value_width") : width;
  const int64_t heads = parameters.count("heads");
  OpInstance instance{
      Attention{1 / std::sqrt(static_cast<float>(width)), parameters.count("window")},
      {{kPerToken, inputs.activations({inputs.tokens(), heads, width})},
       {kKeyCache, make_cache(inputs.normal(cache), dtype, live)},
       {kShared, make_cache(inputs.activations(values), dtype, live)},
       {kPerToken, indices(traffic.positions)},
       {kPerToken, indices(traffic.sequences)},
       {kShared, indices(table, {sequences, blocks})}}};
  if (parameters.word("sinks") == "per_head") {
    Tensor sinks = inputs.normal({heads});
    for (float& sink : sinks.values<float>()) {
      sink = 3 * sink + 2;  // From next to nothing to more than all keys together.
    }
    instance.operands.push_back({kShared, std::move(sinks)});
  }
  return instance;
}

/// The cache starts full, so that a stray write shows.
OpInstance cache_write(const Parameters& parameters, Inputs& inputs) {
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
OpInstance cache_read(const Parameters& parameters, Inputs& inputs) {
  std::vector<Operand> operands = cache_write(parameters, inputs).operands;
  const TensorType type = operands[0].tensor.type();
  operands[0].tensor = Tensor::from_floats(type, inputs.activations(type.shape).values<float>());
  return {CacheRead{}, {operands[0], operands[2]}};
}

Parameters cache_parameters(const TensorType& cache) {
  return Parameters()
      .set("kv_type", name_of(cache.dtype))
      .set("kv_heads", cache.shape[1])
      .set("width", cache.shape.width());
}

Parameters attention_parameters(const OpInstance& node, int64_t /*tokens*/) {
  const int64_t value_width = node.operands[Attention::kValues].shape().width();
  return cache_parameters(node.operands[Attention::kKeys].type())
      .set("value_width", value_width == weight_width(node) ? 0 : value_width)
      .set("sinks", node.operands.size() > Attention::kSinks ? "per_head" : "none")
      .set("heads", node.operands[0].shape()[1])
      .set("window", std::get<Attention>(node.op).window)
      .set("sequences", 1);
}

Parameters cache_write_parameters(const OpInstance& node, int64_t /*tokens*/) {
  return cache_parameters(node.operands[0].type())
      .set("cache", node.operands[0].kind == kKeyCache ? "keys" : "values");
}

/// Each query head meets the keys of one KV head and one sequence.
double attention_steps(const Parameters& parameters, int64_t tokens) {
  return parameters.product({"heads", "width"}) *
         (parameters.product({"past"}) + static_cast<double>(tokens));
}

TokenAxis attention_token_axis(const OpInstance& /*instance*/, size_t operand) {
  const bool has_it = operand == Attention::kQueries || operand == Attention::kPositions ||
                      operand == Attention::kSequenceIds;
  return has_it ? TokenAxis::kYes : TokenAxis::kNo;
}

void check_attention(const OpInstance& instance) {
  const Operand& table = instance.operands[Attention::kPageTable];
  const auto positions = instance.operands[Attention::kPositions].indices();
  const auto sequences = instance.operands[Attention::kSequenceIds].indices();
  const int64_t blocks = table.shape()[1];
  check_range("sequence", sequences, 0, table.shape()[0]);
  check_range("position", positions, -1, blocks * kPageSize);
  for (size_t token = 0; token < positions.size(); ++token) {
    const int64_t seen = ceil_div(positions[token] + 1, kPageSize);
    check_range("page", table.indices().subspan(sequences[token] * blocks, seen), 0,
                instance.operands[Attention::kKeys].shape()[0]);
  }
}

void check_cells(const OpInstance& instance) {
  check_range("cell", instance.operands.back().indices(), 0,
              instance.operands[0].shape()[0] * kPageSize);
}

void check_distinct_cells(const OpInstance& instance) {
  check_cells(instance);
  std::set<int32_t> seen;
  for (const int32_t cell : instance.operands.back().indices()) {
    if (!seen.insert(cell).second) {
      refuse("two tokens have cell {}", cell);
    }
  }
}

/// The oracle goes four times over the keys, of which the average token sees half.
int64_t attention_cost(const OpInstance& instance) {
  return int64_t{4} *
         (std::ranges::max(instance.operands[Attention::kPositions].indices()) / 2 + 1);
}

std::pair<int64_t, int64_t> keys_of(const OpInstance& instance, int64_t row) {
  const int64_t end = instance.operands[Attention::kPositions].indices()[row] + 1;
  const int64_t window = std::get<Attention>(instance.op).window;
  return {window > 0 ? std::max<int64_t>(0, end - window) : 0, end};
}

void move_cache(Tensor& cache, const BatchGroup& group) {
  TensorType type = cache.type();
  const int64_t page_bytes = type.bytes() / type.shape[0];
  type.shape[0] = std::ssize(group.pages);
  Tensor moved(type);
  std::fill_n(moved.data(), type.bytes(), kPoison);
  for (int64_t page = 0; page < std::ssize(group.pages); ++page) {
    if (group.pages[page] >= 0) {
      std::copy_n(&cache.bytes()[group.pages[page] * page_bytes], page_bytes,
                  moved.data() + page * page_bytes);
    }
  }
  cache = std::move(moved);
}

/// -1 for a page that the group's cache lacks.
int32_t moved_page(int32_t page, const BatchGroup& group) {
  const auto found = std::ranges::find(group.pages, page);
  return page < 0 || found == group.pages.end() ? -1
                                                : static_cast<int32_t>(found - group.pages.begin());
}

void move_written_pages(OpInstance& instance, const BatchGroup& group) {
  constexpr auto kCells = static_cast<int32_t>(kPageSize);
  move_cache(instance.operands[0].tensor, group);
  for (int32_t& cell : instance.operands[2].tensor.values<int32_t>()) {
    cell = moved_page(cell / kCells, group) * kCells + cell % kCells;
  }
}

void move_attended_pages(OpInstance& instance, const BatchGroup& group) {
  std::vector<Operand>& operands = instance.operands;
  move_cache(operands[Attention::kKeys].tensor, group);
  move_cache(operands[Attention::kValues].tensor, group);
  for (int32_t& sequence : operands[Attention::kSequenceIds].tensor.values<int32_t>()) {
    sequence -= group.first_sequence;
  }
  Operand& table = operands[Attention::kPageTable];
  const int64_t blocks = table.shape()[1];
  const auto old_entries = table.indices().subspan(group.first_sequence * blocks);
  std::vector<int32_t> entries(group.pages.size(), -1);
  for (size_t entry = 0; entry < std::min(entries.size(), old_entries.size()); ++entry) {
    entries[entry] = moved_page(old_entries[entry], group);
  }
  table.tensor = indices(entries, {std::ssize(entries) / blocks, blocks});
}

}  // namespace

std::vector<OpRecord> attention_records() {
  const Parameter kv_type{"kv_type", kWord, "f16", {"f16", "f32"}};
  const Parameter kv_heads{"kv_heads", kPositive, "2"};
  const Parameter width{"width", kPositive, "64"};
  const Parameter cache{"cache", kWord, "keys", {"keys", "values"}};
  return {
      {.op = Attention::kName,
       .parameters = {kv_type,
                      {"heads", kPositive, "4"},
                      kv_heads,
                      width,
                      {"past", kCount, "0"},
                      {"window", kCount, "0", {}, true},
                      {"value_width", kCount, "0", {}, true},
                      {"sinks", kWord, "none", {"none", "per_head"}, true},
                      {"sequences", kPositive, "2"},
                      {"order", kWord, "packed", {"packed", "interleaved", "blind"}}},
       .make = attention,
       .parameters_of = attention_parameters,
       .steps_per_token = attention_steps,
       .token_axis = attention_token_axis,
       .check_indices = check_attention,
       .value_cost = attention_cost,
       .move_pages = move_attended_pages,
       .visible_keys = keys_of},
      {.op = CacheWrite::kName,
       .parameters = {kv_type, kv_heads, width, cache},
       .make = cache_write,
       .parameters_of = cache_write_parameters,
       .token_axis = all_but_first,
       .check_indices = check_distinct_cells,
       .state_write = StateWrite{.cache = 0, .rows = 1, .cells = 2},
       .move_pages = move_written_pages},
      {.op = CacheRead::kName,
       .parameters = {kv_type, kv_heads, width, cache},
       .make = cache_read,
       .token_axis = all_but_first,
       .check_indices = check_cells},
  };
}

}  // namespace lockstep
