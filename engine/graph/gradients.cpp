#include "engine/graph/gradients.h"

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

class Differentiator {
 public:
  Differentiator(GraphBuilder& builder, const std::vector<ValueId>& wanted,
                 const SequenceFrame& frame)
      : builder_(builder),
        frame_(frame),
        forward_(builder.graph().nodes()),
        varying_(wanted.begin(), wanted.end()) {
    for (const Node& node : forward_) {
      if (has_varying_input(node)) {
        varying_.insert(root_of(node.output));
      }
      if (std::holds_alternative<CacheWrite>(node.op)) {
        cells_[root_of(node.output)] = node.inputs[2];
      }
    }
  }

  /// By root. Where a value has several readers, their parts are added from the last to the first.
  std::map<ValueId, ValueId> run(ValueId result, ValueId gradient) && {
    gradients_[result] = gradient;
    for (size_t left = forward_.size(); left > 0; --left) {
      node_ = &forward_[left - 1];
      const auto found = gradients_.find(root_of(node_->output));
      if (found != gradients_.end() && has_varying_input(*node_)) {
        builder_.enter_layer(node_->layer);
        std::visit([&](const auto& op) { rule(op, found->second); }, node_->op);
      }
    }
    builder_.enter_layer(kNoLayer);
    return std::move(gradients_);
  }

 private:
  template <typename Other>
  [[noreturn]] void rule(const Other& /*op*/, ValueId /*gradient*/) const {
    refuse(
        "{} has the op {}, which has no gradient rule (dense Llama, Mistral and Qwen models have)",
        node_->name(), Other::kName);
  }

  void rule(const Add& /*op*/, ValueId gradient) {
    if (varies(1)) {
      accumulate(1, unbroadcast(role_for(1), gradient, input(1)));
    }
    accumulate(0, gradient);
  }

  void rule(const Mul& op, ValueId gradient) {
    if (varies(1)) {
      const bool broadcast = shape_of(input(1)) != shape_of(gradient);
      const ValueId terms =
          builder_.apply(role_for(1) + (broadcast ? "_terms" : ""), op, {gradient, input(0)});
      accumulate(1, unbroadcast(role_for(1), terms, input(1)));
    }
    pass(0, op, {gradient, input(1)});
  }

  void rule(const Matmul& /*op*/, ValueId gradient) {
    pass(0, OutProd{}, {gradient, input(1)});
    pass(1, OutProd{.first_transposed = true}, {gradient, input(0)});
  }

  void rule(const GetRows& /*op*/, ValueId gradient) {
    pass(0, GetRowsBack{shape_of(input(0))[0]}, {gradient, input(1)});
  }

  void rule(const RmsNorm& op, ValueId gradient) {
    pass(0, RmsNormBack{op.epsilon}, {gradient, input(0)});
  }

  void rule(const Silu& /*op*/, ValueId gradient) { pass(0, SiluBack{}, {gradient, input(0)}); }

  void rule(const Rope& op, ValueId gradient) {
    LOCKSTEP_ASSERT(!varies(1));
    pass(0, RopeBack{op.style}, {gradient, input(1)});
  }

  void rule(const CrossEntropy& /*op*/, ValueId gradient) {
    pass(0, CrossEntropyBack{}, {gradient, input(0), input(1)});
  }

  /// A cache's gradient is that of the rows which this evaluation wrote.
  void rule(const CacheWrite& /*op*/, ValueId gradient) { accumulate(1, gradient); }

  /// The probabilities are made again, for each sequence and query head apart. So a key's or
  /// value's gradient is summed over its own sequence's positions for each head, and then over the
  /// heads that share it, and no neighbour can move a chunk's boundary.
  void rule(const Attention& op, ValueId gradient) {
    const auto step = [&](const char* name, const Op& plain, const std::vector<ValueId>& inputs) {
      return builder_.apply(fmt::format("{}_back_{}", node_->role, name), plain, inputs);
    };
    const auto cached = [&](const char* name, size_t cache) {
      return by_head(step(name, CacheRead{}, {input(cache), cells_.at(root_of(input(cache)))}));
    };
    const auto finish = [&](const char* name, size_t operand, ValueId of_heads) {
      const Shape shape = shape_of(input(operand));
      constexpr int64_t kKept = BroadcastBack::kKept;
      const ValueId sums = step(name, BroadcastBack{{kKept, kKept, shape[1], kKept}},
                                {builder_.transposed(of_heads, 1, 2)});
      accumulate(operand, builder_.reshaped(sums, {kTokens, shape[1], shape.width()}));
    };
    constexpr OutProd kRowsByRows{.first_transposed = true, .second_transposed = true};
    const ValueId incoming = by_head(gradient);
    const ValueId queries = by_head(input(Attention::kQueries));
    const ValueId keys = cached("cached_k", Attention::kKeys);
    const ValueId values = cached("cached_v", Attention::kValues);

    const ValueId scores = step("scores", kRowsByRows, {queries, keys});
    const ValueId weights = step("softmax", Softmax{op.scale}, {scores, frame_.mask});
    finish("v", Attention::kValues, step("v_heads", OutProd{}, {weights, incoming}));
    const ValueId of_weights = step("of_softmax", kRowsByRows, {incoming, values});
    const ValueId of_scores = step("of_scores", SoftmaxBack{op.scale}, {of_weights, weights});
    finish("k", Attention::kKeys, step("k_heads", OutProd{}, {of_scores, queries}));
    finish("q", Attention::kQueries,
           step("q_heads", OutProd{.first_transposed = true}, {of_scores, keys}));
  }

  /// [tokens, heads, width] to [sequences, heads, length, width].
  ValueId by_head(ValueId x) {
    return builder_.transposed(builder_.split_sequences(x, frame_.length), 1, 2);
  }

  /// Sums `terms` over the axes along which `operand` was repeated.
  ValueId unbroadcast(const std::string& role, ValueId terms, ValueId operand) {
    const Shape small = shape_of(operand);
    Shape extents = shape_of(terms);
    if (small == extents) {
      return terms;
    }
    const int missing = extents.rank() - small.rank();
    for (int axis = 0; axis < extents.rank(); ++axis) {
      extents[axis] = axis < missing || small[axis - missing] == 1 ? 1 : BroadcastBack::kKept;
    }
    return builder_.apply(role, BroadcastBack{extents}, {terms});
  }

  /// Computes an input's gradient by one op, if it is needed.
  void pass(size_t index, const Op& op, const std::vector<ValueId>& inputs) {
    if (varies(index)) {
      accumulate(index, builder_.apply(role_for(index), op, inputs));
    }
  }

  /// Adds to the gradient of an input's root.
  void accumulate(size_t index, ValueId gradient) {
    if (!varies(index)) {
      return;
    }
    const Value read = builder_.graph().value(input(index));
    if (read.origin == Origin::kView && !cells_.contains(read.root)) {
      const TensorType whole = builder_.type_of(read.root);
      LOCKSTEP_ASSERT(read.strides == contiguous_strides(read.type) &&
                      read.type.bytes() == whole.bytes());
      gradient = builder_.reshaped(gradient, whole.shape);
    }
    if (const auto [sum, is_first] = gradients_.emplace(read.root, gradient); !is_first) {
      sum->second = builder_.apply(role_for(index) + "_sum", Add{}, {sum->second, gradient});
    }
  }

  /// "attn_q_back" for the first operand that is no weight, and "attn_q_weight_back".
  std::string role_for(size_t index) const {
    const auto is_weight = [&](size_t at) {
      return builder_.graph().value(input(at)).origin == Origin::kWeight;
    };
    const char* other = index > 0 && !is_weight(0) ? "_second" : "";
    return fmt::format("{}{}_back", node_->role, is_weight(index) ? "_weight" : other);
  }

  ValueId input(size_t index) const { return node_->inputs[index]; }
  ValueId root_of(ValueId value) const { return builder_.graph().value(value).root; }
  Shape shape_of(ValueId value) const { return builder_.type_of(value).shape; }
  bool varies(size_t index) const { return varying_.contains(root_of(input(index))); }

  bool has_varying_input(const Node& node) const {
    return std::ranges::any_of(node.inputs,
                               [&](ValueId value) { return varying_.contains(root_of(value)); });
  }

  GraphBuilder& builder_;
  SequenceFrame frame_;
  std::vector<Node> forward_;         ///< A copy, since the builder's list grows.
  std::set<ValueId> varying_;         ///< The roots that depend on a wanted one.
  std::map<ValueId, ValueId> cells_;  ///< By cache, where this evaluation writes.
  std::map<ValueId, ValueId> gradients_;
  const Node* node_ = nullptr;
};

}  // namespace

std::map<ValueId, ValueId> differentiate(GraphBuilder& builder, ValueId result, ValueId gradient,
                                         const std::vector<ValueId>& wanted,
                                         const SequenceFrame& frame) {
  const std::map<ValueId, ValueId> all =
      Differentiator(builder, wanted, frame).run(result, gradient);
  std::map<ValueId, ValueId> chosen;
  for (const ValueId value : wanted) {
    chosen[value] = all.at(value);
  }
  return chosen;
}

}  // namespace lockstep
