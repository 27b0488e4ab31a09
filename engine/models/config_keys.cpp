#include "engine/models/config_keys.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_values.h"

namespace lockstep {
namespace {

/// A key for something that most architectures lack, with the value at which it does nothing.
struct NeutralKey {
  std::string_view name;
  float value = 0;
  float unset = 0;  ///< What writers give for a setting that the model does not have.
};

constexpr std::array<NeutralKey, 17> kNeutralKeys = {{{"attention.clamp_kqv"},
                                                      {"attention.scale"},
                                                      {"attention.max_alibi_bias"},
                                                      {"attn_logit_softcapping"},
                                                      {"embedding_scale", 1},
                                                      {"expert_gating_func", 1},
                                                      {"expert_group_count", 1},
                                                      {"expert_shared_count"},
                                                      {"expert_weights_scale", 1},
                                                      {"final_logit_softcapping"},
                                                      {"logit_scale", 1},
                                                      {"nextn_predict_layers"},
                                                      {"residual_scale", 1},
                                                      {"rope.scaling.alpha"},
                                                      {"rope.scaling.yarn_attn_factor", 1},
                                                      {"rope.scaling.yarn_ext_factor", 1, -1},
                                                      {"rope.scaling.yarn_log_multiplier"}}};

/// The starts of keys that repeat what the tensors show, or that matter only where we read them.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"vocab_size", "pooling_type", "classifier.", "tensor_data_layout", "expert_used_count",
     "expert_group_used_count", "expert_feed_forward_length", "expert_shared_feed_forward_length",
     "expert_weights_norm", "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon",
     "rope.scaling.finetuned", "rope.scaling.original_context_length", "rope.scaling.yarn_beta_",
     "rope.scaling.yarn_truncate"});

}  // namespace

std::string KeyReader::operator()(std::string_view key) const {
  return *read_.insert(fmt::format("{}.{}", prefix_, key)).first;
}

bool KeyReader::was_read(std::string_view key) const {
  return read_.contains(fmt::format("{}.{}", prefix_, key));
}

int64_t KeyReader::size(std::string_view key, std::optional<int64_t> fallback,
                        int64_t largest) const {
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

std::optional<std::vector<int32_t>> KeyReader::by_layer(std::string_view key,
                                                        int64_t layers) const {
  const auto entry = metadata_.entries().find((*this)(key));
  auto values = entry == metadata_.entries().end() ? std::nullopt : int32_elements(entry->second);
  if (values && std::ssize(*values) != layers) {
    refuse("{} has {} values, and the model {} layers", (*this)(key), values->size(), layers);
  }
  return values;
}

float KeyReader::real(std::string_view key, float fallback) const {
  return static_cast<float>(metadata_.real((*this)(key)).value_or(fallback));
}

float KeyReader::positive(std::string_view key, float fallback) const {
  const float value = real(key, fallback);
  if (!std::isfinite(value) || value <= 0) {
    refuse("{} must be a positive number, but is {}", (*this)(key), value);
  }
  return value;
}

void KeyReader::expect(std::string_view key, int64_t value) const {
  if (const int64_t stored = metadata_.integer((*this)(key)).value_or(value); stored != value) {
    refuse("{} is {}, and only {} is supported", (*this)(key), stored, value);
  }
}

/// Refuses what would otherwise be run as if it were absent, and silently give other numbers.
void KeyReader::refuse_unsupported() const {
  for (const NeutralKey& key : kNeutralKeys) {
    const float value = was_read(key.name) ? key.value : real(key.name, key.value);
    if (value != key.value && value != key.unset) {
      refuse("{} is {}, and only {} is supported", (*this)(key.name), value, key.value);
    }
  }
  if (!was_read("attention.causal") && !flag("attention.causal", true)) {
    refuse("{} is false, and only causal attention is supported", (*this)("attention.causal"));
  }
}

void KeyReader::refuse_unread() const {
  refuse_unsupported();
  for (const auto& [key, value] : metadata_.entries()) {
    const auto is_harmless = [&, &name = key](std::string_view start) {
      return name.starts_with(fmt::format("{}.{}", prefix_, start));
    };
    const bool is_own = key.starts_with(prefix_ + ".") && !read_.contains(key) &&
                        std::ranges::none_of(kHarmlessKeys, is_harmless);
    if (is_own || key.starts_with("prism.hadamard.")) {
      refuse("the key {} is not supported, and could change the model's results", printable(key));
    }
  }
}

void KeyWriter::set(std::string_view key, MetadataValue value) const {
  metadata_.set(fmt::format("{}.{}", prefix_, key), std::move(value));
}

}  // namespace lockstep
