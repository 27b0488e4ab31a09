#include "engine/models/synthetic.h"

#include <algorithm>
#include <cmath>

#include "engine/base/strings.h"
#include "engine/math/random.h"
#include "engine/models/architecture.h"
#include "engine/models/forward.h"
#include "engine/models/recipes.h"
#include "engine/tensor/tensor.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/keys.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

/// `size` multiplies it.
TensorSource random_tensor(const std::string& name, const Shape& shape, float size) {
  const bool matrix = shape.rank() >= 2 && !name.ends_with(".bias");
  const float mean = matrix || name.ends_with(".bias") ? 0 : size;
  const float deviation =
      size * (matrix ? 1 / std::sqrt(static_cast<float>(shape.width())) : 0.125F);
  const math::Random stream(0, name);
  return {{DType::kF32, shape}, [=](int64_t first, int64_t count, std::byte* destination) {
            math::Random random = stream;
            random.skip(first * shape.width());
            auto* values = reinterpret_cast<float*>(destination);
            for (int64_t i = 0; i < count * shape.width(); ++i) {
              values[i] = mean + deviation * random.normal();
            }
          }};
}

/// As in trained models, some heads forget within a token, and others take hundreds.
TensorSource decay_rates(int64_t heads) {
  Tensor rates(TensorType{DType::kF32, {heads}});
  for (int head = 0; head < heads; ++head) {
    rates.values<float>()[head] = -std::ldexp(1.0F, 7 * head % 10 - 8);
  }
  return source_from_bytes(rates.type(), rates.bytes());
}

TensorSource tensor_for(const ModelConfig& config, const std::string& name, const Shape& shape) {
  constexpr Llama3Scaling kLlama3{
      .factor = 8, .original_context = 256, .beta_fast = 4, .beta_slow = 1};
  const bool is_gemma4 = config.architecture == "gemma4";
  if (name == "rope_freqs.weight") {
    return is_gemma4 ? stopping_divisors(shape[0], shape[0] / 4)
                     : frequency_divisors(rope_table_of(config), kLlama3);
  }
  if (name.ends_with(".ssm_a")) {
    return decay_rates(shape[0]);
  }
  // Gemma 4 has no attention scale, and its norms have learned one.
  const bool scales_scores = is_gemma4 && name.ends_with("attn_k_norm.weight");
  return random_tensor(name, shape,
                       scales_scores ? inverse_root(static_cast<double>(shape[0])) : 1);
}

/// The 256 bytes, then ever longer words, each a shorter one plus a letter, then an end of text.
void add_vocabulary(int64_t size, Metadata& metadata) {
  const std::string letters = "etaoinsrhldcumfpgwybvkxjqz";
  std::vector<std::string> tokens;
  tokens.reserve(size);
  for (int byte = 0; byte < 256; ++byte) {
    tokens.push_back(spell_bytes(std::string(1, static_cast<char>(byte))));
  }
  std::vector<std::string> stems = {spell_bytes(" ")};
  for (const char letter : letters) {
    stems.emplace_back(1, letter);
  }
  std::vector<std::string> merges;
  while (std::ssize(tokens) < size - 1) {
    const std::string stem = stems[merges.size() / letters.size()];
    const char letter = letters[merges.size() % letters.size()];
    merges.push_back(stem + ' ' + letter);
    tokens.push_back(stem + letter);
    stems.push_back(tokens.back());
  }
  tokens.emplace_back("<|endoftext|>");
  std::vector<int32_t> types(size, static_cast<int32_t>(TokenType::kNormal));
  types.back() = static_cast<int32_t>(TokenType::kControl);

  namespace keys = tokenizer_keys;
  metadata.set(keys::kModel, std::string("gpt2"));
  metadata.set(keys::kPre, std::string("gpt-2"));
  metadata.set(keys::kTokens, std::move(tokens));
  metadata.set(keys::kTokenTypes, std::move(types));
  metadata.set(keys::kMerges, std::move(merges));
  metadata.set(keys::kBos, static_cast<uint32_t>(size - 1));
  metadata.set(keys::kEos, static_cast<uint32_t>(size - 1));
  metadata.set(keys::kAddBos, false);
}

/// The forward pass itself says which tensors there are.
ModelSource generate(const Recipe& recipe, const Architecture& architecture) {
  ModelSource source{.name = "synth:" + recipe.name};
  const auto has = [&](const std::string& name) {
    return std::ranges::any_of(recipe.optional,
                               [&](std::string_view ending) { return name.ends_with(ending); });
  };
  const auto require = [&](const std::string& name, const Shape& shape) {
    source.tensors[name] = tensor_for(recipe.config, name, shape);
    return DType::kF32;
  };
  Forward pass(architecture, recipe.config, DType::kF32, {has, require});
  architecture.forward(pass, recipe.config);

  write_config(recipe.config, source.metadata);
  source.metadata.set("general.name", source.name);
  source.add_tokenizer = [size = recipe.config.vocabulary](Metadata& metadata) {
    add_vocabulary(size, metadata);
    return std::vector<std::string>{};
  };
  return source;
}

}  // namespace

std::vector<std::string> synthetic_names() {
  std::vector<std::string> names;
  for (const Recipe& recipe : recipes()) {
    names.push_back(recipe.name);
  }
  return names;
}

ModelSource make_synthetic(const std::string& name) {
  for (const Recipe& recipe : recipes()) {
    if (recipe.name == lowercase(name)) {
      return generate(recipe, find_architecture(recipe.config.architecture));
    }
  }
  refuse_unknown("synthetic model", name, synthetic_names());
}

ModelSource make_synthetic(const ModelConfig& config, const Architecture& architecture) {
  return generate({config.architecture, config}, architecture);
}

}  // namespace lockstep
