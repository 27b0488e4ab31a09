#include "engine/models/config.h"

#include "engine/base/strings.h"
#include "engine/formats/model_source.h"
#include "engine/models/architecture.h"

namespace lockstep {
namespace {

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kLargestSize = int64_t{1} << 30;

/// The keys under an architecture's name.
class Keys {
 public:
  Keys(const Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(architecture) {}

  std::string operator()(std::string_view key) const { return fmt::format("{}.{}", prefix_, key); }

  int64_t size(std::string_view key, std::optional<int64_t> fallback = {},
               int64_t largest = kLargestSize) const {
    const std::optional<int64_t> stored = metadata_.integer((*this)(key));
    if (!stored && !fallback) {
      refuse("{} is missing", (*this)(key));
    }
    const int64_t value = stored ? *stored : fallback.value_or(0);
    if (value < 1 || value > largest) {
      refuse("{} must be between 1 and {}, but is {}", (*this)(key), with_commas(largest),
             with_commas(value));
    }
    return value;
  }

  float real(std::string_view key, float fallback) const {
    return static_cast<float>(metadata_.real((*this)(key)).value_or(fallback));
  }

  /// Refuses what would otherwise be run as if it were absent, and silently give other numbers.
  void refuse_unsupported() const {
    const std::string scaling = metadata_.text((*this)("rope.scaling.type")).value_or("none");
    if (scaling != "none") {
      refuse("RoPE scaling \"{}\" is not supported", printable(scaling));
    }
    for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
      if (real(key, 1) != 1 && real(key, 1) != 0 &&
          !metadata_.contains((*this)("rope.scaling.type"))) {
        refuse("RoPE scaling ({}) is not supported", (*this)(key));
      }
    }
    for (const char* key : {"expert_count", "attention.sliding_window"}) {
      if (real(key, 0) != 0) {
        refuse("{} is not supported", (*this)(key));
      }
    }
  }

 private:
  const Metadata& metadata_;
  std::string prefix_;
};

int64_t embedding_rows(const ModelSource& source) {
  const auto embedding = source.tensors.find("token_embd.weight");
  if (embedding == source.tensors.end()) {
    refuse("tensor token_embd.weight is missing");
  }
  return embedding->second.type.shape[0];
}

}  // namespace

ModelConfig read_config(const ModelSource& source) {
  const std::optional<std::string> name = source.metadata.text("general.architecture");
  if (!name) {
    refuse("general.architecture is missing");
  }
  const Architecture& architecture = find_architecture(*name);
  const Keys keys(source.metadata, architecture.name);
  keys.refuse_unsupported();

  ModelConfig config{.architecture = *name};
  config.layers = keys.size("block_count", {}, kMostLayers);
  config.width = keys.size("embedding_length");
  config.hidden_width = keys.size("feed_forward_length");
  config.heads = keys.size("attention.head_count");
  config.kv_heads = keys.size("attention.head_count_kv", config.heads);
  config.head_width = keys.size("attention.key_length", config.width / config.heads);
  config.vocabulary = embedding_rows(source);
  config.context = keys.size("context_length");
  config.epsilon = keys.real(architecture.epsilon_key, config.epsilon);
  if (architecture.rotary) {
    config.rotary_width = keys.size("rope.dimension_count", config.head_width, config.head_width);
    config.rope_base = keys.real("rope.freq_base", config.rope_base);
  }
  if (config.rotary_width % 2 != 0) {
    refuse("{} must be even, but is {}", keys("rope.dimension_count"), config.rotary_width);
  }
  return config;
}

void write_config(const ModelConfig& config, Metadata& metadata) {
  const Architecture& architecture = find_architecture(config.architecture);
  const Keys keys(metadata, architecture.name);
  const auto set_size = [&](std::string_view key, int64_t value) {
    metadata.set(keys(key), static_cast<uint32_t>(value));
  };
  metadata.set("general.architecture", config.architecture);
  set_size("block_count", config.layers);
  set_size("embedding_length", config.width);
  set_size("feed_forward_length", config.hidden_width);
  set_size("attention.head_count", config.heads);
  set_size("attention.head_count_kv", config.kv_heads);
  set_size("attention.key_length", config.head_width);
  set_size("attention.value_length", config.head_width);
  set_size("vocab_size", config.vocabulary);
  set_size("context_length", config.context);
  metadata.set(keys(architecture.epsilon_key), config.epsilon);
  if (architecture.rotary) {
    set_size("rope.dimension_count", config.rotary_width);
    metadata.set(keys("rope.freq_base"), config.rope_base);
  }
}

}  // namespace lockstep
