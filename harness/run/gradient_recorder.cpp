#include "harness/run/gradient_recorder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/training/descent.h"
#include "harness/measure/fingerprint.h"
#include "harness/support/process.h"
#include "reference/oracle/differences.h"

namespace lockstep {
namespace {

using Gradient = GradientGraph::Gradient;
using Outputs = std::function<std::span<const float>(ValueId)>;

GradientRecording blank_recording(const GradientWork& work) {
  return {std::vector<std::vector<float>>(work.graph().graph().nodes().front().depth.layers + 1)};
}

std::vector<float>& part_for(const Gradient& gradient, GradientRecording& recording) {
  return gradient.layer == kNoLayer ? recording.parts.back() : recording.parts[gradient.layer];
}

void append(std::span<const float> values, std::vector<float>& all) {
  all.insert(all.end(), values.begin(), values.end());
}

/// Takes in one evaluation.
void absorb(const GradientWork& work, std::span<const Sequence> sequences, const Outputs& outputs,
            GradientRecording& recording) {
  const auto without_padding = [&](ValueId output, std::vector<float>& all) {
    const std::span<const float> values = outputs(output);
    const size_t pitch = values.size() / sequences.size();
    for (size_t index = 0; index < sequences.size(); ++index) {
      const size_t count = sequences[index].size() * pitch / work.graph().length();
      append(values.subspan(index * pitch, count), all);
    }
  };
  without_padding(work.graph().losses(), recording.token_losses);
  for (const Gradient& gradient : work.graph().gradients()) {
    if (work.wanted() == GradientsOf::kWeights) {
      append(outputs(gradient.value), part_for(gradient, recording));
    } else {
      without_padding(gradient.value, part_for(gradient, recording));
    }
  }
}

void note_kernels(const Plan& plan, KernelSet& kernels) {
  plan.for_each_node([&](const Step& step, Device& /*device*/) {
    const Kernel& kernel = step.kernels().select(plan.graph->count_rows(*step.node, plan.capacity));
    kernels[kernel.name] = kernel.guarantee;
  });
}

oracle::GraphQuestion question_for(const Model& model, const GradientWork& work) {
  oracle::GraphQuestion question{.counts = work.graph().counts_for(std::ssize(work.sequences()))};
  for (const auto& [id, tensor] : work.graph().inputs_for(work.sequences(), work.scale())) {
    question.inputs[id] = oracle::decode(tensor.type(), tensor.bytes()).values;
  }
  question.weight = [&model](const std::string& name) -> const TensorSource& {
    heartbeat();
    return model.source().tensors.at(name);
  };
  return question;
}

}  // namespace

std::string GradientRecording::digest() const {
  Digest all;
  for (const std::vector<float>& part : parts) {
    add_rows(all, part, part.size());
  }
  return add_rows(all, token_losses, token_losses.size()).hex();
}

std::vector<std::string> GradientRecording::layer_digests() const {
  std::vector<std::string> digests;
  for (const std::vector<float>& layer : std::span(parts).first(parts.size() - 1)) {
    Digest own;
    digests.push_back(short_digest(add_rows(own, layer, layer.size()).hex()));
  }
  return digests;
}

int64_t GradientRecording::not_finite() const {
  const auto is_bad = [](double value) { return !std::isfinite(value); };
  int64_t count = std::ranges::count_if(losses, is_bad);
  for (const std::vector<float>& part : parts) {
    count += std::ranges::count_if(part, is_bad);
  }
  return count;
}

Comparison GradientRecording::compare_with(const GradientRecording& reference,
                                           const std::string& against) const {
  DifferenceMeter all;
  std::vector<Difference> layers;
  for (size_t part = 0; part < parts.size(); ++part) {
    all.add<float>(parts[part], reference.parts[part]);
    layers.push_back(compare<float>(parts[part], reference.parts[part]));
  }
  layers.pop_back();
  return {.against = against, .difference = all.result(), .layers = layers};
}

GradientRecording record_gradients(const GradientWork& work, Runtime& runtime, int64_t batch,
                                   NodeJudge* judge) {
  GradientRecording recording = blank_recording(work);
  work.for_each_batch(runtime, batch, {}, [&](GradientPass& pass, auto sequences) {
    pass.run(sequences, work.scale());
    if (judge != nullptr && judge->start_evaluation(true)) {
      pass.rerun(*judge);
    }
    absorb(
        work, sequences, [&](ValueId output) { return pass.values(output); }, recording);
    note_kernels(pass.plan(), recording.kernels);
    return true;
  });
  const std::vector<float>& each = recording.token_losses;
  recording.losses = {work.scale() * std::accumulate(each.begin(), each.end(), 0.0)};
  return recording;
}

void record_descent(const Model& model, const GradientWork& work, const Backward& backward,
                    Runtime& runtime, GradientRecording& recording) {
  Descent descent(model, work.graph());
  recording.losses.clear();
  for (int64_t step = 0; step < backward.steps; ++step) {
    recording.losses.push_back(
        descent.step(runtime, work.sequences(), work.scale(), backward.learning_rate));
    heartbeat();
  }
  recording.losses.push_back(descent.loss(runtime, work.sequences(), work.scale()));
  recording.parts = blank_recording(work).parts;
  for (const Gradient& gradient : work.graph().gradients()) {
    append(descent.weight(gradient.name), part_for(gradient, recording));
  }
}

GradientRecording record_true_gradients(const Model& model, const GradientWork& work,
                                        ThreadPool& pool) {
  const Graph& graph = work.graph().graph();
  std::map<ValueId, std::vector<float>> outputs;  // By root.
  for (const ValueId output : graph.outputs()) {
    outputs[graph.value(output).root] = {};
  }
  oracle::GraphQuestion question = question_for(model, work);
  question.observe = [&](const Node& node, const oracle::Array& output) {
    if (outputs.contains(node.output)) {
      outputs[node.output].assign(output.values.begin(), output.values.end());
    }
  };
  oracle::evaluate(graph, std::move(question), pool);
  GradientRecording recording = blank_recording(work);
  const auto values = [&](ValueId output) {
    return std::span(outputs.at(graph.value(output).root));
  };
  absorb(work, work.sequences(), values, recording);
  return recording;
}

double derivative_error(const Model& model, const GradientWork& work, math::Random random,
                        ThreadPool& pool) {
  oracle::GraphGradients claimed{work.graph().losses(), work.scale()};
  for (const Gradient& gradient : work.graph().gradients()) {
    claimed.of_weights[gradient.name] = gradient.value;
  }
  return oracle::derivative_error(work.graph().graph(), question_for(model, work), claimed, random,
                                  pool);
}

}  // namespace lockstep
