// The decoder that Llama, Mistral, Mixtral and Qwen share: RMS norm, RoPE, grouped-query attention
// and a gated feed-forward network, or a mixture of them.
#pragma once

#include "engine/models/checkpoint.h"
#include "engine/models/forward.h"

namespace lockstep {

/// Where the family's architectures differ, apart from their sizes.
struct DecoderStyle {
  std::string_view architecture;
  RopeStyle rope = RopeStyle::kHalfSplit;
  bool head_norms = false;  ///< Whether each head's query and key is normed before RoPE.
};

/// Every layer of these architectures has the same configuration.
LayerConfig decoder_layer(const ModelConfig& config, const DecoderStyle& style);

/// Returns the logits.
ValueId decoder_forward(Forward& pass, const ModelConfig& config, const DecoderStyle& style);

/// `config` holds what this model type assumes for keys that config.json leaves out, with zero for
/// a size that follows from others, and the choices that only it has keys for.
ModelConfig import_decoder(Checkpoint& checkpoint, ModelConfig config, const DecoderStyle& style);

}  // namespace lockstep
