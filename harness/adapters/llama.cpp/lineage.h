// What a node of llama.cpp's graph is, from the nodes before it. Shapes alone cannot say: with as
// many tokens as heads, either axis could be the tokens'.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/adapters/llama.cpp/files.h"
#include "harness/adapters/llama.cpp/recurrence.h"

namespace adapter {

struct Identity {
  enum class Kind : uint8_t {
    kPlain,          ///< [width, tokens] or [width, heads, tokens].
    kScores,         ///< [cells, tokens, heads], before the mask.
    kProbabilities,  ///< The same after it.
    kMixed,  ///< [width, tokens, heads]: probabilities times values, or each head times a matrix of
             ///< its own.
    kWindow,  ///< [history and tokens, channels, sequences]: the input of a convolution.
  };

  std::string name;  ///< Empty for a view, a window, and a step between scores and softmax.
  std::string op;
  int layer = -1;
  Kind kind = Kind::kPlain;
  bool per_output = false;  ///< The last layer drops the tokens that want no logits.

  /// Of a tensor whose third axis has `planes` indices.
  int token_axis(int64_t planes, int64_t tokens) const {
    return kind == Kind::kPlain && (planes > 1 || tokens == 1) ? 2 : 1;
  }

  /// In a recurrent layer, a sequence's tokens may lie along one axis and the sequences along the
  /// next. Gives the first of the two, or 0 if the node is not like that.
  int split_axis(const ggml_tensor* node, int64_t tokens) const {
    const int64_t* extents = node->ne;
    if (kind != Kind::kPlain || node->op == GGML_OP_FLASH_ATTN_EXT) {
      return 0;
    }
    if (extents[3] > 1) {
      return extents[2] * extents[3] == tokens ? 2 : 0;
    }
    const bool is_one_head = extents[1] == 1 && node->op != GGML_OP_MUL_MAT;
    return extents[2] > 1 && extents[1] * extents[2] == tokens && !is_one_head ? 1 : 0;
  }
};

/// For one graph, whose nodes it is shown in order.
class Lineage {
 public:
  /// Nothing for a node that does not descend from the tokens: a mask, a cache or a cast of one.
  std::optional<Identity> identify(const ggml_tensor* node) {
    const bool embeds = node->op == GGML_OP_GET_ROWS && is_weight(node->src[0]);
    const Identity* parent = nullptr;
    for (const ggml_tensor* source : node->src) {
      const Identity* known = source != nullptr ? find(source) : nullptr;
      const bool mixes = known != nullptr && known->kind == Identity::Kind::kProbabilities;
      parent = parent == nullptr || mixes ? known : parent;
    }
    if ((parent == nullptr && !embeds) || (node->view_src != nullptr && is_cache(node->view_src))) {
      return std::nullopt;
    }
    Identity identity;
    identity.op = op_of(node);
    if (parent != nullptr) {
      identity.kind = kind_of(node, parent->kind);
      identity.per_output = parent->per_output || picks_outputs(node);
    }
    const bool between = identity.kind == Identity::Kind::kScores && node->op != GGML_OP_MUL_MAT;
    if (!is_view(node) && !between && identity.kind != Identity::Kind::kWindow) {
      name(node, identity);
    }
    by_name_[node->name] = identity;
    return by_address_[node] = identity;
  }

 private:
  static bool is_cache(const ggml_tensor* tensor) {
    return original_name(tensor).starts_with("cache_");
  }

  const Identity* find(const ggml_tensor* tensor) const {
    if (const auto known = by_address_.find(tensor); known != by_address_.end()) {
      return &known->second;
    }
    const auto copied = by_name_.find(original_name(tensor));
    return copied != by_name_.end() && copied->first != tensor->name ? &copied->second : nullptr;
  }

  static bool picks_outputs(const ggml_tensor* node) {
    return node->op == GGML_OP_GET_ROWS && node->src[1]->op == GGML_OP_NONE &&
           ggml_is_matrix(node->src[0]) && node->src[0]->ne[0] > 1;
  }

  Identity::Kind kind_of(const ggml_tensor* node, Identity::Kind parent) const {
    using enum Identity::Kind;
    if (node->op == GGML_OP_MUL_MAT &&
        (parent == kProbabilities || (is_weight(node->src[0]) && node->src[0]->ne[2] > 1))) {
      return kMixed;
    }
    const bool copies = is_view(node) || node->op == GGML_OP_CONT || node->op == GGML_OP_PAD;
    if ((node->op == GGML_OP_CONCAT && find(node->src[0]) == nullptr) ||
        (parent == kWindow && copies)) {
      return kWindow;
    }
    // An encoder has no cache.
    if (node->op == GGML_OP_MUL_MAT &&
        (reads_cache(node->src[0]) || std::string_view(node->name).starts_with("kq-"))) {
      return kScores;
    }
    if (parent == kScores) {
      return node->op == GGML_OP_SOFT_MAX ? kProbabilities : kScores;
    }
    return kPlain;
  }

  bool reads_cache(const ggml_tensor* operand) const {
    return find(operand) == nullptr &&
           is_cache(operand->view_src != nullptr ? operand->view_src : operand);
  }

  /// Lockstep's name where it has the op.
  static std::string op_of(const ggml_tensor* node) {
    static const std::map<ggml_op, std::string> kKnown = {
        {GGML_OP_MUL_MAT, "matmul"},   {GGML_OP_MUL_MAT_ID, "expert_matmul"},
        {GGML_OP_NORM, "layer_norm"},  {GGML_OP_FLASH_ATTN_EXT, "attention"},
        {GGML_OP_SOFT_MAX, "softmax"}, {GGML_OP_SSM_CONV, "causal_conv"},
    };
    if (node->op == GGML_OP_GLU && ggml_get_glu_op(node) == GGML_GLU_OP_SWIGLU_OAI) {
      return "clamped_swiglu";
    }
    return lowercase(kKnown.contains(node->op) ? kKnown.at(node->op) : ggml_op_desc(node));
  }

  /// Names repeat, so a node goes by name, op and occurrence. One that has none is numbered by its
  /// place in the graph, which varies, and goes by its weight or its layer instead.
  void name(const ggml_tensor* node, Identity& identity) {
    // Some builds name a delta net by the length of its batch.
    std::string base = is_delta_net(node) ? "" : node->name;
    base = base.substr(0, base.find(" ("));
    const size_t dash = base.rfind('-');
    const bool numbered = dash != std::string::npos && dash + 1 < base.size() &&
                          base.find_first_not_of("0123456789", dash + 1) == std::string::npos;
    if (base == "h_pre_norm" && node->op == GGML_OP_ADD && layer_ >= 0) {
      base = "l_out-";  // Some builds rename the last layer's output for their draft layers.
    } else if (numbered) {
      layer_ = std::stoi(base.substr(dash + 1));
    } else if (base.empty() || base.starts_with("node_")) {
      base = is_weight(node->src[0]) ? original_name(node->src[0])
                                     : "node-" + std::to_string(std::max(layer_, 0));
    } else {
      layer_ = -1;
    }
    // BERT's layers end in the bias of a norm, and have no name for that.
    const std::string bias = node->op == GGML_OP_ADD ? original_name(node->src[1]) : "";
    const bool ends_layer = bias.starts_with("blk.") && bias.ends_with(".layer_output_norm.bias");
    layer_ = ends_layer ? std::stoi(bias.substr(bias.find('.') + 1)) : layer_;
    identity.layer = layer_;
    if (ends_layer || base.starts_with("l_out-")) {
      base = "blk." + std::to_string(layer_) + ".layer_output";
    } else {
      base += std::string(":") + ggml_op_desc(node);
    }
    const int occurrence = ++occurrences_[base];
    identity.name = occurrence == 1 ? base : base + "#" + std::to_string(occurrence);
  }

  std::map<const ggml_tensor*, Identity> by_address_;
  std::map<std::string, Identity> by_name_;
  std::map<std::string, int> occurrences_;
  int layer_ = -1;
};

}  // namespace adapter
