#include "engine/training/descent.h"

#include "engine/base/float_mode.h"

namespace lockstep {

Descent::Descent(const Model& model, const GradientGraph& graph)
    : graph_(graph), sources_(model.source().tensors) {
  for (const GradientGraph::Gradient& gradient : graph.gradients()) {
    TensorSource& source = sources_.at(gradient.name);
    Tensor stored(source.type);
    source.read_rows(0, source.type.shape.rows(), stored.data());
    const float* values = (weights_[gradient.name] = stored.to_floats()).data();
    source.read_rows = [values, type = source.type](int64_t first, int64_t count, std::byte* to) {
      const int64_t width = type.shape.width();
      info(type.dtype).encode(values + first * width, count * width, to);
    };
  }
}

double Descent::step(Runtime& runtime, std::span<const Sequence> sequences, float scale,
                     float rate) {
  Weights loaded = current();
  GradientPass pass(graph_, loaded, runtime, std::ssize(sequences));
  const double loss = pass.run(sequences, scale);
  set_float_mode();
  for (const GradientGraph::Gradient& gradient : graph_.gradients()) {
    std::vector<float>& values = weights_.at(gradient.name);
    const std::span<const float> slopes = pass.values(gradient.value);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] -= rate * slopes[i];
    }
  }
  return loss;
}

double Descent::loss(Runtime& runtime, std::span<const Sequence> sequences, float scale) const {
  Weights loaded = current();
  return GradientPass(graph_, loaded, runtime, std::ssize(sequences)).run(sequences, scale);
}

Weights Descent::current() const {
  return Weights(
      [this](const std::string& name) -> const TensorSource& { return sources_.at(name); });
}

}  // namespace lockstep
