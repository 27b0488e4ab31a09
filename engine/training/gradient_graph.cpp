#include "engine/training/gradient_graph.h"

#include <algorithm>
#include <numeric>

#include "engine/base/portable.h"
#include "engine/graph/gradients.h"
#include "engine/math/scalar.h"

namespace lockstep {
namespace {

using Gradient = GradientGraph::Gradient;

WeightCatalogue float_weights_of(const TensorSources& tensors) {
  return {[&](const std::string& name) { return tensors.contains(name); },
          [&](const std::string& name, const Shape& /*shape*/) {
            const DType dtype = tensors.at(name).type.dtype;
            if (is_quantised(dtype)) {
              refuse("gradients need float weights, but {} is {}; ask for the type f32", name,
                     name_of(dtype));
            }
            return dtype;
          }};
}

// These two list the forward values whose gradients are wanted.

/// RoPE's divisors are stored like a weight, but are not learned.
std::vector<Gradient> learned_weights(const Graph& graph) {
  std::vector<Gradient> weights;
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) {
      if (graph.value(input).origin == Origin::kWeight &&
          !std::holds_alternative<RopeTable>(node.op) &&
          std::ranges::count(weights, input, &Gradient::value) == 0) {
        weights.push_back({graph.value(input).name, node.layer, input});
      }
    }
  }
  return weights;
}

std::vector<Gradient> layer_inputs(const Graph& graph) {
  std::vector<Gradient> inputs;
  for (const Node& node : graph.nodes()) {
    if (node.layer == std::ssize(inputs)) {
      inputs.push_back({graph.value(node.inputs[0]).name, node.layer, node.inputs[0]});
    }
  }
  return inputs;
}

}  // namespace

GradientGraph::GradientGraph(const Model& model, int64_t length, GradientsOf wanted)
    : model_(model), length_(length) {
  if (length < 2) {
    refuse("a loss needs a sequence of two tokens or more");
  }
  model.check_length(length);
  if (model.config().is_encoder()) {
    refuse("{} is an embedding model, and a loss needs logits", model.source().name);
  }
  if (!model.state_spec().recurrent.empty()) {
    refuse("{} is a hybrid, and its recurrent layers have no gradients", model.source().name);
  }
  // The backward pass has one attention mask for all layers.
  const std::vector<LayerConfig>& layers = model.layers();
  if (std::ranges::count(layers, layers.front().window, &LayerConfig::window) !=
      std::ssize(layers)) {
    refuse("{}: gradients need every layer to have the same attention window", model.source().name);
  }
  const ModelConfig& config = model.config();
  Forward pass(model.architecture(), config, model.kv_type(),
               float_weights_of(model.source().tensors));
  pass.want_every_token();
  inputs_ = pass.inputs();
  targets_ = pass.input("targets", {DType::kI32, {kTokens}});
  scales_ = pass.input("scales", {DType::kF32, {kTokens, 1}});
  mask_ = pass.input("mask", {DType::kF32, {length, length}});

  with_context(model.source().name, [&] {
    const ValueId logits = model.architecture().forward(pass, config);
    losses_ = pass.apply("loss", CrossEntropy{}, {logits, targets_});
    gradients_ = (wanted == GradientsOf::kWeights ? learned_weights : layer_inputs)(pass.graph());
    std::vector<ValueId> values(gradients_.size());
    std::ranges::transform(gradients_, values.begin(), &Gradient::value);
    const std::map<ValueId, ValueId> found =
        differentiate(pass, losses_, scales_, values, {length, mask_});
    std::vector<ValueId> outputs = {losses_};
    for (Gradient& gradient : gradients_) {
      outputs.push_back(gradient.value = found.at(gradient.value));
    }
    graph_ = std::move(pass).finish(outputs);
  });
}

Counts GradientGraph::counts_for(int64_t sequences) const {
  const int64_t blocks = ceil_div(length_, kPageSize);
  return {.tokens = sequences * length_,
          .pages = sequences * blocks,
          .sequences = sequences,
          .blocks = blocks};
}

std::map<ValueId, Tensor> GradientGraph::inputs_for(std::span<const Sequence> sequences,
                                                    float scale) const {
  const Counts counts = counts_for(std::ssize(sequences));
  std::map<ValueId, Tensor> inputs = {{mask_, mask()}};
  const auto input = [&](ValueId id) -> Tensor& {
    return inputs.try_emplace(id, graph_.view(id, counts, nullptr).type()).first->second;
  };
  for (int64_t index = 0; index < counts.sequences; ++index) {
    const Sequence& sequence = sequences[index];
    const int64_t size = std::ssize(sequence);
    if (size > length_) {
      refuse("sequence {} has {} tokens, and the most is {}", index, size, length_);
    }
    model_.check_tokens(sequence);
    for (int64_t position = 0; position < length_; ++position) {
      const auto set = [&](ValueId id, int64_t value) {
        input(id).values<int32_t>()[index * length_ + position] = static_cast<int32_t>(value);
      };
      // Padding is multiplied by zero, so it repeats a token whose embedding is in play anyway.
      set(inputs_.tokens, size == 0 ? 0 : sequence[min64(position, size - 1)]);
      set(inputs_.positions, position);
      set(inputs_.sequences, index);
      set(inputs_.cells, index * counts.blocks * kPageSize + position);
      set(targets_, position + 1 < size ? sequence[position + 1] : CrossEntropy::kNoTarget);
    }
  }
  const std::span<int32_t> pages = input(inputs_.page_table).values<int32_t>();
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::fill(input(scales_).values<float>(), scale);
  return inputs;
}

Tensor GradientGraph::mask() const {
  const int64_t declared = model_.layers().front().window;
  const int64_t window = declared > 0 ? declared : length_;
  Tensor mask(graph_.value(mask_).type);
  for (int64_t query = 0; query < length_; ++query) {
    for (int64_t key = 0; key < length_; ++key) {
      const bool visible = key <= query && query - key < window;
      mask.values<float>()[query * length_ + key] = visible ? 0 : -math::kInfinity;
    }
  }
  return mask;
}

float mean_scale(std::span<const Sequence> sequences) {
  int64_t predictions = 0;
  for (const Sequence& sequence : sequences) {
    predictions += max64(std::ssize(sequence) - 1, 0);
  }
  return 1 / static_cast<float>(max64(predictions, 1));
}

int64_t longest_of(std::span<const Sequence> sequences) {
  int64_t longest = 0;
  for (const Sequence& sequence : sequences) {
    longest = max64(longest, std::ssize(sequence));
  }
  return longest;
}

}  // namespace lockstep
