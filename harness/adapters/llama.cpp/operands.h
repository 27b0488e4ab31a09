// One token's share of a node whose op Lockstep can check. Of the cache it has the visible cells.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "harness/adapters/llama.cpp/files.h"
#include "harness/adapters/llama.cpp/lineage.h"

namespace adapter {

using Cells = std::vector<int64_t>;

/// Nothing if the mask also holds biases, as ALiBi's does.
inline std::optional<Cells> visible_cells(const Snapshot& mask, int64_t row) {
  Cells cells;
  for (int64_t cell = 0; cell < mask.extent(0); ++cell) {
    if (const float bias = mask.at(cell, row); bias == 0) {
      cells.push_back(cell);
    } else if (!std::isinf(bias)) {
      return std::nullopt;
    }
  }
  return cells;
}

/// [heads, cells] of [cells, tokens, heads].
inline Floats visible_scores(const Snapshot& scores, int64_t row, const Cells& cells) {
  Floats values;
  for (int64_t head = 0; head < scores.extent(2); ++head) {
    for (const int64_t cell : cells) {
      values.push_back(scores.at(cell, row, head));
    }
  }
  return values;
}

inline Json entry_of(const Identity& identity) {
  Json entry = {{"name", identity.name}, {"op", identity.op}};
  if (identity.layer >= 0) {
    entry["layer"] = identity.layer;
  }
  return entry;
}

/// A node's inputs from before it ran, since it may run in place, and its output.
class Capture {
 public:
  /// `split_axis` is as Identity gives it.
  static bool knows(const ggml_tensor* node, const Identity& identity, int split_axis) {
    // A later version may give an op an input that changes its meaning.
    const int inputs = node->op == GGML_OP_FLASH_ATTN_EXT ? kMostInputs
                       : node->op == GGML_OP_MUL_MAT_ID   ? 3
                       : is_norm(node)                    ? 1
                                                          : 2;
    if (std::any_of(node->src + inputs, node->src + GGML_MAX_SRC,
                    [](const ggml_tensor* input) { return input != nullptr; })) {
      return false;
    }
    switch (node->op) {
      case GGML_OP_MUL_MAT:
        return is_weight(node->src[0])
                   ? ggml_is_matrix(node->src[1]) || split_axis == 1
                   : identity.kind != Identity::Kind::kPlain && is_readable_cache(node->src[0]);
      case GGML_OP_MUL_MAT_ID:
        return is_weight(node->src[0]);
      case GGML_OP_SOFT_MAX:  // Without ALiBi or sinks.
        return real_parameter(node, 1) == 0 &&
               (node->src[1] == nullptr || identity.kind == Identity::Kind::kProbabilities);
      case GGML_OP_FLASH_ATTN_EXT:  // Without ALiBi, or a cap on the scores.
        return real_parameter(node, 1) == 0 && real_parameter(node, 2) == 0 &&
               node->src[3] != nullptr && is_readable_cache(node->src[1]) &&
               is_readable_cache(node->src[2]);
      default:
        return is_norm(node);
    }
  }

  Capture(const ggml_tensor* node, Identity identity, int split_axis)
      : identity_(std::move(identity)), op_(node->op), parameter_(real_parameter(node, 0)) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (node->src[index] == nullptr) {
        continue;
      }
      if (index == 0 && is_weight(node->src[index])) {
        weight_ = original_name(node->src[index]);
      } else {
        inputs_[index] = Snapshot(node->src[index]).merged(split_axis);
      }
    }
    if (Snapshot& cells = inputs_[5]; cells.extent(0) > 0) {
      cells = cells.reshaped({cells.extent(0), 1, 1, cells.extent(1)});  // A list for each stream.
    }
  }

  Capture of_stream(int64_t stream) const {
    Capture part = *this;
    for (Snapshot& input : part.inputs_) {
      input = input.of_stream(stream);
    }
    return part;
  }

  /// `cells` are those that the token sees, for a step of attention that has no mask of its own.
  void add_to(TensorFile& file, const Snapshot& output, int axis, int64_t row, Cells cells) const {
    Json node = entry_of(identity_);
    if (op_ == GGML_OP_FLASH_ATTN_EXT) {
      cells = visible_cells(inputs_[3], row).value_or(Cells{});
      // Newer builds may list the cell that each column of the mask stands for.
      for (int64_t& cell : cells) {
        cell = inputs_[5].extent(0) > 0 ? std::lround(inputs_[5].at(cell, 0)) : cell;
      }
    }
    if (cells.empty() && (op_ == GGML_OP_FLASH_ATTN_EXT || identity_.kind != Kind::kPlain)) {
      return;
    }
    if (op_ == GGML_OP_FLASH_ATTN_EXT) {
      node.update({{"scale", parameter_}, {"type", ggml_type_name(inputs_[1].type())}});
      add_rows(file, "x", inputs_[0].slice(1, row), inputs_[0].extent(0));
      add_cache(file, "keys", inputs_[1], cells, false);
      add_cache(file, "values", inputs_[2], cells, false);
      if (const Snapshot& sinks = inputs_[4]; sinks.extent(0) > 0) {
        add_rows(file, "sinks", sinks.slice(1, 0), sinks.extent(0));
      }
      add_rows(file, "y", output.slice(2, row), output.extent(0));
    } else if (op_ == GGML_OP_MUL_MAT_ID) {
      node.update({{"weight", weight_},
                   {"expert", std::lround(inputs_[2].at(0, row))},
                   {"chosen", inputs_[2].extent(0)},
                   {"own_inputs", inputs_[1].extent(1) > 1}});
      add_first_row(file, "x", inputs_[1], row);
      add_first_row(file, "y", output, row);
    } else if (op_ == GGML_OP_MUL_MAT && weight_.empty()) {
      const bool mixes = identity_.kind == Kind::kMixed;
      node.update(
          {{"op", mixes ? "values" : "scores"}, {"type", ggml_type_name(inputs_[0].type())}});
      add_cache(file, mixes ? "values" : "keys", inputs_[0], cells, mixes);
      add_token(file, "x", inputs_[1], 1, row, mixes ? cells : Cells{});
      add_token(file, "y", output, 1, row, mixes ? Cells{} : cells);
    } else if (op_ == GGML_OP_MUL_MAT) {
      node["weight"] = weight_;
      add_token(file, "x", inputs_[1], 1, row, {});
      add_token(file, "y", output, 1, row, {});
    } else {
      node[op_ == GGML_OP_SOFT_MAX ? "scale" : "epsilon"] = parameter_;
      const Cells kept = identity_.kind == Kind::kPlain ? Cells{} : cells;
      add_token(file, "x", inputs_[0], axis, row, kept);
      add_token(file, "y", output, axis, row, kept);
    }
    file.add_node(std::move(node));
  }

 private:
  using Kind = Identity::Kind;
  static constexpr int kMostInputs = 6;

  static bool is_norm(const ggml_tensor* node) {
    return node->op == GGML_OP_RMS_NORM || node->op == GGML_OP_NORM || node->op == GGML_OP_L2_NORM;
  }

  void add_rows(TensorFile& file, const char* part, const Floats& values, int64_t width) const {
    file.add<float>(identity_.name + "/" + part, "F32", {std::ssize(values) / width, width},
                    values);
  }

  void add_token(TensorFile& file, const char* part, const Snapshot& tensor, int axis, int64_t row,
                 const Cells& cells) const {
    if (cells.empty()) {
      add_rows(file, part, tensor.slice(axis, row), tensor.extent(0));
    } else {
      add_rows(file, part, visible_scores(tensor, row, cells), std::ssize(cells));
    }
  }

  void add_first_row(TensorFile& file, const char* part, const Snapshot& tensor,
                     int64_t row) const {
    Floats values = tensor.slice(2, row);
    values.resize(tensor.extent(0));
    add_rows(file, part, values, tensor.extent(0));
  }

  /// [heads, cells, width] of [width, cells, heads], or if `transposed` of [cells, width, heads].
  void add_cache(TensorFile& file, const char* part, const Snapshot& cache, const Cells& cells,
                 bool transposed) const {
    const int64_t width = cache.extent(transposed ? 1 : 0);
    Floats values;
    for (int64_t head = 0; head < cache.extent(2); ++head) {
      for (const int64_t cell : cells) {
        for (int64_t column = 0; column < width; ++column) {
          values.push_back(transposed ? cache.at(cell, column, head)
                                      : cache.at(column, cell, head));
        }
      }
    }
    file.add<float>(identity_.name + "/" + part, "F32", {cache.extent(2), std::ssize(cells), width},
                    values);
  }

  Identity identity_;
  ggml_op op_;
  float parameter_;  ///< Epsilon, or the scale.
  std::string weight_;
  std::array<Snapshot, kMostInputs> inputs_;
};

}  // namespace adapter
