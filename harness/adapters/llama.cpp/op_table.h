// Each of Lockstep's ops in ggml's terms.
#pragma once

#include <map>
#include <numbers>
#include <numeric>

#include "harness/adapters/llama.cpp/op_attention.h"
#include "harness/adapters/llama.cpp/op_recurrent.h"

namespace adapter {

/// For what ggml's own interface rules out, on any backend.
inline void expect(bool holds, const std::string& why_not) {
  if (!holds) {
    throw Unavailable("ggml " + why_not);
  }
}

inline View contiguous(const View& view) {
  expect(view.is_contiguous(), "takes only contiguous operands for this op");
  return view;
}

inline View as_rows(const View& view) {
  View matrix = contiguous(view);
  matrix.ne = {view.ne[0], view.rows(), 1, 1};
  matrix.settle();
  return matrix;
}

template <typename Index>
View index_vector(ggml_type type, const std::vector<Index>& indices) {
  return {type, {std::ssize(indices), 1, 1, 1}, indices};
}

inline std::vector<int32_t> indices_in(const OpBatch& batch, const View& vector) {
  std::vector<int32_t> indices(vector.ne[0]);
  for (int64_t index = 0; index < vector.ne[0]; ++index) {
    indices[index] = batch.at<int32_t>(vector, index);
  }
  return indices;
}

inline View index_vector(const OpBatch& batch, const View& vector) {
  return index_vector(GGML_TYPE_I32, indices_in(batch, vector));
}

/// The rows of a paged cache that hold each head of these cells.
template <typename Index>
View cache_rows(const OpBatch& batch, ggml_type type) {
  const View& cache = batch.in.front();
  std::vector<Index> rows;
  for (const int64_t cell : indices_in(batch, batch.in.back())) {
    for (int64_t head = 0; head < cache.ne[2]; ++head) {
      rows.push_back(static_cast<Index>((cell / cache.ne[1] * cache.ne[2] + head) * cache.ne[1] +
                                        cell % cache.ne[1]));
    }
  }
  return index_vector(type, rows);
}

/// ggml has ALiBi's heads along its third axis.
inline OpCall softmax_call(const OpBatch& batch) {
  std::vector<View> inputs;
  for (const View& view : batch.in) {
    expect(view.rank == batch.in[0].rank && view.rank < GGML_MAX_DIMS &&
               view.ne[0] == batch.in[0].ne[0] &&
               (view.rank > 2 || view.ne[1] == batch.in[0].ne[1]),
           "does not broadcast a mask like that");
    inputs.push_back(contiguous(view.rank > 2 ? view.split(1, 1) : view));
  }
  return {ADAPTER_EXPRESSION(ggml_soft_max_ext(ctx, in[0], in[1], f[0], f[1])),
          inputs,
          {batch.real("scale"), inputs.size() > 1 ? batch.real("max_bias") : 0}};
}

/// ggml finds YaRN's ramp from the turns that its two ends make in the original context.
inline OpCall rope_call(Expression expression, std::vector<View> inputs, const Json& table,
                        bool is_adjacent) {
  constexpr int kContext = 4096;
  const int pairs = table.at("pairs");
  const float base = table.at("base");
  const float stretch = table.value("stretch", 1.0F);
  const float start = table.value("ramp_start", -1.0F);
  const float end = table.value("ramp_end", 0.0F);
  const bool is_yarn = end > 0;
  expect(!is_yarn || (start >= 0 && start == std::floor(start) && end == std::floor(end)),
         "has no such ramp");
  const auto turns = [&](double pair) {
    return static_cast<float>(kContext / (2 * std::numbers::pi) * std::pow(base, -pair / pairs));
  };
  const float magnitude =
      table.value("magnitude", 1.0F) / (is_yarn ? 1 + std::log(stretch) / 10 : 1);
  return {
      expression,
      std::move(inputs),
      {base, 1 / stretch, is_yarn ? 1.0F : 0.0F, magnitude, turns(start + 0.5), turns(end - 0.5)},
      {2 * pairs, is_adjacent ? 0 : GGML_ROPE_TYPE_NEOX, kContext}};
}

inline Expression forward_rope() {
  return ADAPTER_EXPRESSION(ggml_rope_ext(ctx, in[0], in[1], in[2], n[0], n[1], n[2], f[0], f[1],
                                          f[2], f[3], f[4], f[5]));
}

inline OpCall rotation_call(const OpBatch& batch, Expression expression) {
  expect(batch.request.contains("angles"),
         "computes RoPE's angles itself, so it runs only the cases that have a position");
  const Json& angles = batch.request["angles"];
  std::vector<View> inputs = {batch.in[0], index_vector(GGML_TYPE_I32, batch.positions)};
  if (const Floats divisors = angles.value("divisors", Floats{}); !divisors.empty()) {
    inputs.push_back(index_vector(GGML_TYPE_F32, divisors));
  }
  return rope_call(expression, inputs, angles,
                   batch.request["parameters"].at("style") == "adjacent");
}

/// The table is what RoPE makes of pairs (1, 0).
inline OpCall rope_table_call(const OpBatch& batch) {
  const int64_t pairs = batch.output.ne[0];
  const int64_t tokens = batch.in[0].ne[0];
  Floats units(2 * pairs * tokens);
  for (int64_t token = 0; token < tokens; ++token) {
    std::fill_n(units.begin() + 2 * pairs * token, pairs, 1);
  }
  std::vector<View> inputs = {{GGML_TYPE_F32, {2 * pairs, 1, tokens, 1}, units},
                              index_vector(batch, batch.in[0])};
  inputs.insert(inputs.end(), batch.in.begin() + 1, batch.in.end());
  return rope_call(forward_rope(), inputs, batch.request["parameters"], false);
}

/// The numbers in the routes of an op whose last operand they are.
inline View experts_of(const OpBatch& batch, int64_t count) {
  const View& routes = batch.in[2];
  std::vector<int32_t> experts;
  for (int64_t index = 0; index < routes.ne[0] * routes.ne[2]; ++index) {
    const float number = batch.at<float>(routes, index % routes.ne[0], 0, index / routes.ne[0]);
    expect(number >= 0 && number < static_cast<float>(count), "takes only experts that exist");
    experts.push_back(static_cast<int32_t>(number));
  }
  return {GGML_TYPE_I32, {routes.ne[0], routes.ne[2], 1, 1}, experts};
}

inline OpCall expert_matmul_call(const OpBatch& batch) {
  return {ADAPTER_EXPRESSION(ggml_mul_mat_id(ctx, in[0], in[1], in[2])),
          {batch.in[0], batch.in[1].rank == 2 ? batch.in[1].split(1, 1) : batch.in[1],
           experts_of(batch, batch.in[0].ne[2])}};
}

inline OpCall expert_bias_call(const OpBatch& batch) {
  return {ADAPTER_EXPRESSION(ggml_add_id(ctx, in[0], in[1], in[2])),
          {contiguous(batch.in[0]), batch.in[1], experts_of(batch, batch.in[1].ne[1])}};
}

inline OpCall concat_call(const OpBatch& batch) {
  return {ADAPTER_EXPRESSION(ggml_concat(ctx, in[0], in[1], 0)), batch.in};
}

/// As llama.cpp's models write it.
inline OpCall softcap_call(const OpBatch& batch) {
  return {
      ADAPTER_EXPRESSION(ggml_scale(ctx, ggml_tanh(ctx, ggml_scale(ctx, in[0], 1 / f[0])), f[0])),
      {contiguous(batch.in[0])},
      {batch.real("cap")}};
}

/// Lockstep's route of the experts that ggml has put first. Of equal scores ggml may choose any,
/// and Lockstep names the lowest numbers.
inline Floats route_of(const Floats& scores, std::span<const int32_t> sorted, bool normalises) {
  std::vector<int32_t> chosen;
  for (const int32_t expert : sorted) {
    int32_t equal = 0;
    while (equal < std::ssize(scores) &&
           (scores[equal] != scores.at(expert) || std::ranges::count(chosen, equal) > 0)) {
      ++equal;
    }
    chosen.push_back(
        equal < std::ssize(scores) && std::ranges::count(sorted, expert) == 1 ? equal : expert);
  }
  std::ranges::sort(chosen);
  float sum = 0;
  for (const int32_t expert : chosen) {
    sum += scores[expert];
  }
  Floats route(chosen.begin(), chosen.end());
  for (const int32_t expert : chosen) {
    route.push_back(normalises ? scores[expert] / sum : scores[expert]);
  }
  return route;
}

inline OpCall route_call(const OpBatch& batch) {
  expect(batch.in.size() == 1 && batch.request["parameters"].value("groups", 1) == 1,
         "has no one op for groups of experts, or for weights that are not the scores");
  const auto finish = [&batch](const Bytes& bytes) {
    const View& all = batch.in[0];
    Floats routes;
    for (int64_t token = 0; token < all.ne[1]; ++token) {
      const float* scores = &batch.at<float>(all, 0, token);
      const auto* sorted = reinterpret_cast<const int32_t*>(bytes.data()) + token * all.ne[0];
      const Floats route =
          route_of({scores, scores + all.ne[0]}, std::span(sorted, batch.output.ne[0]),
                   batch.request["parameters"].at("normalise"));
      routes.insert(routes.end(), route.begin(), route.end());
    }
    return routes;
  };
  return {
      ADAPTER_EXPRESSION(ggml_argsort(ctx, in[0], GGML_SORT_ORDER_DESC)), batch.in, {}, {}, finish};
}

/// ggml adds up whole repetitions, so an axis whose neighbours are added in groups becomes two.
inline OpCall broadcast_back_call(const OpBatch& batch) {
  View gradient = batch.in[0];
  View sums = batch.output;
  for (int axis = gradient.rank - 1; axis >= 0; --axis) {
    if (sums.ne[axis] > 1 && sums.ne[axis] < gradient.ne[axis]) {
      expect(gradient.ne[3] == 1, "has only four axes");
      gradient = gradient.split(axis, gradient.ne[axis] / sums.ne[axis]);
      sums = sums.split(axis, 1);
    }
  }
  return {ADAPTER_EXPRESSION(ggml_repeat_back(ctx, in[0], in[1])), {gradient, sums}};
}

/// ggml takes a distribution for each target. A token that has none gets zeros.
inline View labels_of(const OpBatch& batch, const View& logits) {
  Floats labels(logits.ne[0] * logits.ne[1]);
  for (int64_t token = 0; const int32_t target : indices_in(batch, batch.in.back())) {
    labels[token++ * logits.ne[0] + std::max(target, 0)] = target < 0 ? 0 : 1;
  }
  return {GGML_TYPE_F32, logits.ne, labels};
}

inline OpCall cross_entropy_call(const OpBatch& batch) {
  expect(batch.in[0].ne[1] == 1, "gives only the mean of a batch's losses");
  return {ADAPTER_EXPRESSION(ggml_cross_entropy_loss(ctx, in[0], in[1])),
          {batch.in[0], labels_of(batch, batch.in[0])}};
}

/// ggml has one gradient for the mean loss, so each token's own multiplies its row afterwards.
inline OpCall cross_entropy_back_call(const OpBatch& batch) {
  const View& logits = batch.in[1];
  Floats gradients;
  for (const int32_t target : indices_in(batch, batch.in[2])) {
    gradients.push_back(target < 0 ? 0 : batch.at<float>(batch.in[0], 0, std::ssize(gradients)));
  }
  return {ADAPTER_EXPRESSION(
              ggml_mul(ctx, ggml_cross_entropy_loss_back(ctx, in[0], in[1], in[2]), in[3])),
          {index_vector(GGML_TYPE_F32, Floats{static_cast<float>(logits.ne[1])}),
           logits,
           labels_of(batch, logits),
           {GGML_TYPE_F32, {1, logits.ne[1], 1, 1}, gradients}}};
}

inline OpCall out_prod_call(const OpBatch& batch) {
  const Json& parameters = batch.request["parameters"];
  expect(!parameters.at("second_transposed").get<bool>(),
         "cannot transpose that operand of out_prod");
  return {ADAPTER_EXPRESSION(ggml_out_prod(ctx, in[0], in[1])),
          {batch.in[1], parameters.at("first_transposed").get<bool>() ? batch.in[0].swapped(0, 1)
                                                                      : batch.in[0]}};
}

inline OpCall layer_norm_call(const OpBatch& batch) {
  expect(batch.output.offset != batch.in[0].offset, "never runs this op in place");
  return {ADAPTER_EXPRESSION(ggml_norm(ctx, in[0], f[0])), batch.in, {batch.real("epsilon")}};
}

/// In a model, ggml fuses this norm with the product by its weights. These weights are powers of
/// two, which a second product takes out again exactly.
inline OpCall fused_norm_call(const OpBatch& batch) {
  constexpr std::array kWeights = {1.0F, -2.0F, 4.0F, -1.0F, 2.0F};
  Floats weights;
  Floats inverses;
  for (int64_t column = 0; column < batch.in[0].ne[0]; ++column) {
    weights.push_back(kWeights[column % kWeights.size()]);
    inverses.push_back(1 / weights.back());
  }
  return {
      ADAPTER_EXPRESSION(
          ggml_mul(ctx, ggml_mul(ctx, ggml_rms_norm(ctx, in[0], f[0]), in[1]), in[2])),
      {batch.in[0], index_vector(GGML_TYPE_F32, weights), index_vector(GGML_TYPE_F32, inverses)},
      {batch.real("epsilon")}};
}

/// Of the ops whose operands and parameters ggml takes as they are.
inline std::optional<OpCall> direct_call(const std::string& op, const OpBatch& batch) {
  const std::map<std::string, std::pair<Expression, std::vector<const char*>>> direct = {
      {"add", {ADAPTER_EXPRESSION(ggml_add(ctx, in[0], in[1])), {}}},
      {"mul", {ADAPTER_EXPRESSION(ggml_mul(ctx, in[0], in[1])), {}}},
      {"matmul", {ADAPTER_EXPRESSION(ggml_mul_mat(ctx, in[0], in[1])), {}}},
      {"scale", {ADAPTER_EXPRESSION(ggml_scale(ctx, in[0], f[0])), {"factor"}}},
      {"silu", {ADAPTER_EXPRESSION(ggml_silu(ctx, in[0])), {}}},
      {"gelu", {ADAPTER_EXPRESSION(ggml_gelu(ctx, in[0])), {}}},
      {"gelu_erf", {ADAPTER_EXPRESSION(ggml_gelu_erf(ctx, in[0])), {}}},
      {"sigmoid", {ADAPTER_EXPRESSION(ggml_sigmoid(ctx, in[0])), {}}},
      {"softplus", {ADAPTER_EXPRESSION(ggml_softplus(ctx, in[0])), {}}},
      {"clamped_swiglu",
       {ADAPTER_EXPRESSION(ggml_swiglu_oai(ctx, in[0], in[1], f[0], f[1])), {"alpha", "limit"}}},
      {"rms_norm", {ADAPTER_EXPRESSION(ggml_rms_norm(ctx, in[0], f[0])), {"epsilon"}}},
      {"silu_back", {ADAPTER_EXPRESSION(ggml_silu_back(ctx, in[0], in[1])), {}}},
      {"rms_norm_back",
       {ADAPTER_EXPRESSION(ggml_rms_norm_back(ctx, in[0], in[1], f[0])), {"epsilon"}}},
      {"softmax_back",
       {ADAPTER_EXPRESSION(ggml_soft_max_ext_back(ctx, in[0], in[1], f[0], f[1])),
        {"scale", "max_bias"}}}};
  if (!direct.contains(op)) {
    return std::nullopt;
  }
  for (const View& view : batch.in) {
    expect(op != "clamped_swiglu" || view.ne[2] == 1 || view.nb[2] == view.nb[1] * view.ne[1],
           "takes only evenly spaced rows for this op");
  }
  OpCall call{direct.at(op).first, op == "scale" ? std::vector{contiguous(batch.in[0])} : batch.in};
  for (const char* parameter : direct.at(op).second) {
    call.floats.push_back(batch.real(parameter));
  }
  return call;
}

/// Of the ops that gather or scatter rows.
inline std::optional<OpCall> indexed_call(const std::string& op, const OpBatch& batch) {
  const Expression get_rows = ADAPTER_EXPRESSION(ggml_get_rows(ctx, in[0], in[1]));
  const std::vector<View>& given = batch.in;
  if (op == "get_rows") {
    return OpCall{get_rows, {given[0], index_vector(batch, given[1])}};
  }
  if (op == "get_rows_back") {
    return OpCall{ADAPTER_EXPRESSION(ggml_get_rows_back(ctx, in[0], in[1], in[2])),
                  {given[0], index_vector(batch, given[1]), batch.output}};
  }
  if (op == "cache_read") {
    return OpCall{get_rows, {as_rows(given[0]), cache_rows<int32_t>(batch, GGML_TYPE_I32)}};
  }
  if (op == "cache_write") {
    return OpCall{
        ADAPTER_EXPRESSION(ggml_set_rows(ctx, in[0], in[1], in[2])),
        {as_rows(given[0]), as_rows(given[1]), cache_rows<int64_t>(batch, GGML_TYPE_I64)}};
  }
  return std::nullopt;
}

/// `batch` outlives it.
inline OpCall translate(const OpBatch& batch) {
  const std::string op = batch.request.at("op");
  for (size_t index = 0; index < batch.in.size(); ++index) {
    const bool may_be_strided = batch.in[index].type == GGML_TYPE_I32 ||
                                (index == 1 && (op == "add" || op == "mul")) ||
                                (index == 0 && op == "out_prod");
    expect(may_be_strided || batch.in[index].has_dense_rows(),
           "takes only rows whose values are adjacent");
  }
  const std::map<std::string, OpCall (*)(const OpBatch&)> others = {
      {"attention", attention_call},
      {"broadcast_back", broadcast_back_call},
      {"causal_conv", causal_conv_call},
      {"gated_delta_net", gated_delta_net_call},
      {"cross_entropy", cross_entropy_call},
      {"cross_entropy_back", cross_entropy_back_call},
      {"concat", concat_call},
      {"expert_bias", expert_bias_call},
      {"expert_matmul", expert_matmul_call},
      {"softcap", softcap_call},
      {"layer_norm", layer_norm_call},
      {"out_prod", out_prod_call},
      {"rope", [](const OpBatch& one) { return rotation_call(one, forward_rope()); }},
      {"rope_back",
       [](const OpBatch& one) {
         return rotation_call(
             one, ADAPTER_EXPRESSION(ggml_rope_ext_back(ctx, in[0], in[1], in[2], n[0], n[1], n[2],
                                                        f[0], f[1], f[2], f[3], f[4], f[5])));
       }},
      {"rope_table", rope_table_call},
      {"route", route_call},
      {"softmax", softmax_call}};
  if (op == "rms_norm" && batch.in[0].rank == 2 && batch.output.offset != batch.in[0].offset) {
    return fused_norm_call(batch);
  }
  if (others.contains(op)) {
    return others.at(op)(batch);
  }
  for (const auto find : {direct_call, indexed_call}) {
    if (std::optional<OpCall> call = find(op, batch)) {
      return std::move(*call);
    }
  }
  throw Unavailable("ggml has no op like " + op);
}

}  // namespace adapter
