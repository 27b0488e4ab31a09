// Random graphs and models, under random plans, give the bits of the scalar kernels.
// LOCKSTEP_PROPERTY_SEEDS=N tries N seeds in place of the usual number.
#include <cstdlib>

#include <gmock/gmock.h>

#include "engine/backends/cpu/isa.h"
#include "engine/backends/registry.h"
#include "engine/base/strings.h"
#include "engine/graph/builder.h"
#include "engine/inference/session.h"
#include "engine/math/random.h"
#include "engine/math/row_digest.h"
#include "engine/models/synthetic.h"
#include "engine/tensor/tensor.h"

namespace lockstep {
namespace {

using math::Random;

int64_t seeds(int64_t usual) {
  const char* given = std::getenv("LOCKSTEP_PROPERTY_SEEDS");
  return given != nullptr ? parse_integer(given).value_or(usual) : usual;
}

template <typename T>
T one_of(Random& random, const std::vector<T>& choices) {
  return choices[random.below(std::ssize(choices))];
}

DType weight_type(Random& random, int64_t width) {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.encode != nullptr && width % type.block_size == 0) {
      types.push_back(type.dtype);
    }
  }
  return one_of(random, types);
}

RuntimeOptions plain() {
  return {.threads = 1, .isa = "scalar", .fusion = false, .reuse = false};
}

RuntimeOptions random_plan(Random& random, const std::string& isa) {
  const auto devices = one_of<std::string>(random, {"", "", "cpu", "cpu/cpu"});
  return {.threads = static_cast<int>(1 + random.below(5)),
          .isa = isa,
          .devices = devices,
          .split_mode = devices == "cpu/cpu" && random.below(2) == 0 ? "row" : "",
          .fusion = random.below(4) != 0,
          .streams = random.below(2) != 0,
          .cuda_graphs = random.below(2) != 0,
          .reuse = random.below(4) != 0,
          .poison = random.below(2) != 0};
}

/// Nodes that read any earlier value, so that the runs which fusion looks for come with second
/// readers, outputs in their midst, and one value as both operands.
class RandomGraph {
 public:
  explicit RandomGraph(Random& random) : random_(random) {
    values_.push_back(builder_.input("x", {DType::kF32, {kTokens, width()}}));
    for (int64_t steps = 3 + random.below(12); steps > 0; --steps) {
      add_step(random.below(3) == 0 ? one_of(random, values_) : values_.back());
    }
    std::vector<ValueId> outputs = {values_.back()};
    std::copy_if(values_.begin() + 1, values_.end() - 1, std::back_inserter(outputs),
                 [&](ValueId) { return random.below(5) == 0; });
    graph_ = std::move(builder_).finish(outputs);
  }

  /// The digest of each output, after each of the evaluations.
  std::vector<uint64_t> run(const RuntimeOptions& options, const std::vector<int64_t>& tokens) {
    Runtime runtime(standard_backends(), options);
    Weights weights(
        [&](const std::string& name) -> const TensorSource& { return sources_.at(name); });
    Executor executor(
        make_plan(graph_, {.tokens = std::ranges::max(tokens)}, runtime, host_device()), runtime,
        weights);
    Random random(0, "inputs");
    std::vector<uint64_t> digests;
    for (const int64_t count : tokens) {
      const auto size = [&](ValueId id) { return count * graph_.value(id).type.shape.width(); };
      std::generate_n(executor.input<float>(values_.front()), size(values_.front()),
                      [&] { return random.normal(); });
      executor.run(count, 0);
      for (const ValueId output : graph_.outputs()) {
        digests.push_back(
            math::row_digest({executor.output(output), static_cast<size_t>(size(output))}));
      }
    }
    return digests;
  }

 private:
  int64_t width() {
    return one_of<int64_t>(random_,
                           {1 + random_.below(300), 32 * (1 + random_.below(18)), 256, 512});
  }
  int64_t width_of(ValueId x) const { return builder_.type_of(x).shape.width(); }

  ValueId weight(const TensorType& type) {
    std::vector<float> values(type.shape.elements());
    std::ranges::generate(values, [&] { return random_.normal() / 8; });
    const std::string name = fmt::format("weight{}", sources_.size());
    sources_.emplace(name, source_from_bytes(type, Tensor::from_floats(type, values).bytes()));
    return builder_.weight(name, type);
  }

  ValueId apply(const Op& op, const std::vector<ValueId>& inputs) {
    return values_.emplace_back(builder_.apply(fmt::format("node{}", values_.size()), op, inputs));
  }

  /// An earlier value as wide as `x`, or a row of weights.
  ValueId partner(ValueId x) {
    std::vector<ValueId> alike;
    std::ranges::copy_if(values_, std::back_inserter(alike),
                         [&](ValueId other) { return width_of(other) == width_of(x); });
    return random_.below(2) == 0 ? one_of(random_, alike) : weight({DType::kF32, {width_of(x)}});
  }

  void add_step(ValueId x) {
    const TensorType matrix{weight_type(random_, width_of(x)), {width(), width_of(x)}};
    switch (random_.below(5)) {
      case 0:
        x = apply(Matmul{}, {weight(matrix), x});
        break;
      case 1: {
        const ValueId gate = apply(Matmul{}, {weight(matrix), x});
        const ValueId up = apply(Matmul{}, {weight(matrix), x});
        x = apply(Mul{}, {apply(Silu{}, {gate}), up});
        break;
      }
      default:
        x = apply(one_of<Op>(random_, {RmsNorm{}, LayerNorm{}, Silu{}, Gelu{}, Softmax{}}), {x});
    }
    while (random_.below(2) == 0) {
      x = apply(one_of<Op>(random_, {Add{}, Mul{}}), {x, partner(x)});
    }
  }

  Random& random_;
  GraphBuilder builder_;
  std::vector<ValueId> values_;
  std::map<std::string, TensorSource> sources_;
  Graph graph_;
};

TEST(RandomGraphs, HaveTheScalarBitsUnderAnyPlan) {
  for (int64_t seed = 0; seed < seeds(40); ++seed) {
    Random random(seed, "graph");
    RandomGraph graph(random);
    const int64_t few = 1 + random.below(9);
    const std::vector<int64_t> tokens = {few, 1 + random.below(seed % 4 == 0 ? 130 : 40), few, few};
    const std::vector<uint64_t> expected = graph.run(plain(), tokens);
    for (const std::string& isa : cpu::supported_isas()) {
      ASSERT_EQ(graph.run(random_plan(random, isa), tokens), expected)
          << "seed " << seed << ", " << isa;
    }
  }
}

ModelSource random_model(Random& random) {
  ModelConfig config{.architecture = one_of<std::string>(random, {"llama", "qwen3", "qwen3moe"}),
                     .layers = 1 + random.below(2),
                     .hidden_size = 32 * (1 + random.below(8)),
                     .intermediate_size = 32 * (1 + random.below(8)),
                     .kv_heads = 1 + random.below(3),
                     .head_dim = 8 * (1 + random.below(10)),
                     .vocabulary = 2 + random.below(100),
                     .context = 512};
  config.heads = config.kv_heads * one_of<int64_t>(random, {1, 2, 3, 4, 7, 13});
  config.rotary_dim = config.head_dim;
  if (config.architecture == "llama" && random.below(2) == 0) {
    config.window = 1 + random.below(200);
  }
  if (config.architecture == "qwen3moe") {
    config.experts = 2 + random.below(6);
    config.chosen_experts = 1 + random.below(config.experts);
    config.expert_intermediate_size = config.intermediate_size;
  }
  ModelSource source = make_synthetic(config, find_architecture(config.architecture));
  for (auto& [name, tensor] : source.tensors) {
    if (tensor.type.shape.rank() > 1 && !name.ends_with("ffn_gate_inp.weight")) {
      tensor = converted(tensor, weight_type(random, tensor.type.shape.width()));
    }
  }
  return source;
}

/// The digest of each token's logits, in batches of random sizes.
std::vector<uint64_t> digests_of(Model& model, const RuntimeOptions& options,
                                 std::span<const BatchToken> tokens, Random& random) {
  constexpr int64_t kBatch = 110;
  Runtime runtime(standard_backends(), options);
  Session session(model, runtime,
                  {.batch = kBatch, .outputs = kBatch, .context = 512, .sequences = 2});
  std::vector<uint64_t> digests;
  while (!tokens.empty()) {
    const int64_t size = 1 + random.below(one_of<int64_t>(random, {4, 4, 4, 20, kBatch}));
    const auto batch = tokens.first(min64(size, std::ssize(tokens)));
    session.stream(batch, [&](Place, auto logits) { digests.push_back(math::row_digest(logits)); });
    tokens = tokens.subspan(batch.size());
  }
  return digests;
}

TEST(RandomModels, HaveTheScalarBitsUnderAnyPlanAndBatches) {
  for (int64_t seed = 0; seed < seeds(12); ++seed) {
    Random random(seed, "model");
    Model model(random_model(random), one_of<DType>(random, {DType::kF16, DType::kF32}));
    std::vector<BatchToken> tokens(150 + random.below(200));
    for (BatchToken& entry : tokens) {
      entry = {static_cast<Token>(random.below(model.config().vocabulary)),
               random.below(8) == 0 ? 1 : 0, true};
    }
    const std::vector<uint64_t> expected = digests_of(model, plain(), tokens, random);
    ASSERT_GT(std::set(expected.begin(), expected.end()).size(), 1) << "seed " << seed;
    for (const std::string& isa : cpu::supported_isas()) {
      ASSERT_EQ(digests_of(model, random_plan(random, isa), tokens, random), expected)
          << "seed " << seed << ", " << isa;
    }
  }
}

}  // namespace
}  // namespace lockstep
