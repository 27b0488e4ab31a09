// The decoder that Llama, Mistral, Mixtral, Qwen and LFM2 share: RMS norm, RoPE, grouped-query
// attention and a gated feed-forward network, or a mixture of them.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/forward.h"

namespace lockstep {

/// Where the family's architectures differ, apart from their sizes.
struct DecoderStyle {
  std::string_view architecture;
  RopeStyle rope = RopeStyle::kHalfSplit;
  bool head_norms = false;  ///< Whether each head's query and key is normed before RoPE.
  /// Whether each head's query has a gate beside it, whose sigmoid multiplies the head's result.
  bool gated_attention = false;
  const char* ffn_norm = "ffn_norm";
  const char* output_norm = "output_norm";
  /// What a hybrid's recurrent layers have in place of attention.
  ValueId (*recurrent_mixer)(Forward& pass, ValueId x) = nullptr;
};

/// Every attention layer of these architectures has the same configuration.
LayerConfig decoder_layer(const ModelConfig& config, const DecoderStyle& style);

/// Returns the logits.
ValueId decoder_forward(Forward& pass, const ModelConfig& config, const DecoderStyle& style);

// The same, as an Architecture takes them.

template <const DecoderStyle& Style>
LayerConfig decoder_layer(const ModelConfig& config, int /*layer*/) {
  return decoder_layer(config, Style);
}

template <const DecoderStyle& Style>
ValueId decoder_forward(Forward& pass, const ModelConfig& config) {
  return decoder_forward(pass, config, Style);
}

/// Reads the sizes into `config`, which is as for import_decoder().
void import_decoder_sizes(const Checkpoint& checkpoint, ModelConfig& config);

/// `config` holds what this model type assumes for keys that config.json leaves out, with zero for
/// a size that follows from others, and the choices that only it has keys for.
ModelConfig import_decoder(Checkpoint& checkpoint, ModelConfig config, const DecoderStyle& style);

}  // namespace lockstep
