// RoPE, activations, gates, adds, scales and routing, in the protocol's terms.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "files.h"
#include "tensor.h"

namespace adapter {

/// Nothing for the forms that the protocol lacks, such as those for images. A text's token has one
/// position in every section of a multimodal RoPE.
inline std::optional<Json> rope_keys(const ggml_tensor* node) {
  const int32_t* integers = node->op_params;
  const float base = real_parameter(node, 5);
  const float scale = real_parameter(node, 6);
  const float yarn = real_parameter(node, 7);
  const bool is_half_split = integers[2] == GGML_ROPE_TYPE_NEOX ||
                             integers[2] == GGML_ROPE_TYPE_MROPE ||
                             integers[2] == GGML_ROPE_TYPE_IMROPE;
  if ((integers[2] != 0 && !is_half_split) || integers[15] != 0 || (yarn != 0 && yarn != 1) ||
      base < 1 || integers[1] < 2) {
    return std::nullopt;
  }
  Json keys = {{"style", integers[2] == 0 ? "adjacent" : "half_split"},
               {"pairs", integers[1] / 2},
               {"base", base},
               {"stretch", 1 / scale},
               {"magnitude", real_parameter(node, 8) * (1 - yarn * std::log(scale) / 10)}};
  if (yarn == 1) {
    // The pair that turns so many times in the context that the model was trained on.
    const auto pair_with = [&](double turns) {
      return integers[1] * std::log(integers[4] / (2 * std::numbers::pi * turns)) /
             (2 * std::log(base));
    };
    const double start = std::max(std::floor(pair_with(real_parameter(node, 9))), 0.0);
    const double end = std::min(std::ceil(pair_with(real_parameter(node, 10))), integers[1] - 1.0);
    keys.update({{"ramp_start", start}, {"ramp_end", std::max(end, start + 0.001)}});
  }
  return keys;
}

inline bool broadcasts_plainly(const ggml_tensor* node) {
  return std::ranges::equal(node->src[1]->ne, node->ne,
                            [](int64_t own, int64_t whole) { return own == whole || own == 1; });
}

/// The keys of a node's entry. Nothing unless it is one of these ops. `op` is ggml's name in lower
/// case, and `split_axis` is as Identity gives it.
inline std::optional<Json> elementwise_keys(const ggml_tensor* node, const std::string& op,
                                            int split_axis) {
  const auto has_every_token_or_one = [&](const ggml_tensor* input) {
    const int64_t tokens = input->ne[split_axis] * input->ne[split_axis + 1];
    return tokens == 1 || tokens == node->ne[split_axis] * node->ne[split_axis + 1];
  };
  const bool is_plain = std::ranges::all_of(node->src, [&](const ggml_tensor* input) {
    return input == nullptr ||
           (is_readable(input) &&
            (split_axis == 0 ? input->ne[3] == 1 : has_every_token_or_one(input)));
  });
  if (!is_plain || node->src[op == "rope" ? 3 : 2] != nullptr) {
    return std::nullopt;
  }
  if (op == "rope") {
    return rope_keys(node);
  }
  if (op == "scale" && real_parameter(node, 1) == 0) {
    return Json{{"scale", real_parameter(node, 0)}};
  }
  if (op == "argsort" && original_name(node).starts_with("ffn_moe_argsort")) {
    return Json{{"op", "route"}};
  }
  if (op == "clamped_swiglu" && node->src[1] != nullptr) {
    return Json{{"alpha", real_parameter(node, 2)}, {"limit", real_parameter(node, 3)}};
  }
  const bool is_gate = op == "swiglu" || op == "geglu";
  const bool is_known = op == "silu" || op == "gelu" || op == "gelu_erf" || op == "sigmoid" ||
                        op == "softplus" ||
                        (is_gate && (node->src[1] != nullptr || node->op_params[1] == 0)) ||
                        ((op == "add" || op == "mul") && broadcasts_plainly(node));
  const bool is_shared =
      node->src[1] != nullptr && node->src[1]->op == GGML_OP_NONE && ggml_nrows(node->src[1]) == 1;
  return is_known ? std::optional(Json{{"shared", is_shared}}) : std::nullopt;
}

/// A node's inputs from before it ran, since it may run in place.
class ElementwiseCapture {
 public:
  ElementwiseCapture(const ggml_tensor* node, Json keys, int64_t chosen_experts, int split_axis)
      : keys_(std::move(keys)), chosen_experts_(chosen_experts) {
    for (size_t index = 0; index < inputs_.size() && node->src[index] != nullptr; ++index) {
      inputs_[index] = Snapshot(node->src[index]).merged(split_axis);
    }
  }

  /// `entry` has the node's name, op and layer.
  void add_to(TensorFile& file, Json entry, const Snapshot& output, int axis, int64_t row) const {
    entry.update(keys_);
    const auto add = [&](const char* part, const Floats& values, int64_t width) {
      file.add<float>(entry["name"].get<std::string>() + "/" + part, "F32",
                      {std::ssize(values) / width, width}, values);
    };
    const auto& [first, second, divisors] = inputs_;
    Floats x = first.slice(axis, row);
    Floats y = output.slice(axis, row);
    const int64_t width = output.extent(0);
    if (entry["op"] == "route") {
      y.resize(std::clamp<int64_t>(chosen_experts_, 1, width));
    } else if (entry["op"] == "rope") {
      entry["position"] = std::lround(second.at(row, 0));
      if (divisors.extent(0) > 0) {
        Floats values = divisors.slice(1, 0);
        values.resize(entry["pairs"]);
        add("divisors", values, std::ssize(values));
      }
    } else if (second.extent(0) > 0) {
      add("other", second.slice(axis, second.extent(axis) > 1 ? row : 0), second.extent(0));
    } else if (first.extent(0) == 2 * width) {
      add("other", half_of(x, width, 1), width);
      x = half_of(x, width, 0);
    }
    add("x", x, width);
    add("y", y, std::min(width, std::ssize(y)));
    file.add_node(std::move(entry));
  }

 private:
  /// A gate may have both of its inputs in one row.
  static Floats half_of(const Floats& rows, int64_t width, int64_t which) {
    Floats half;
    for (int64_t first = which * width; first < std::ssize(rows); first += 2 * width) {
      half.insert(half.end(), rows.begin() + first, rows.begin() + first + width);
    }
    return half;
  }

  Json keys_;
  int64_t chosen_experts_;
  std::array<Snapshot, 3> inputs_;
};

}  // namespace adapter
