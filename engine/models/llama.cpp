// Llama, Mistral and Mixtral, which GGUF calls one architecture. Its files have adjacent pairs.
#include "engine/models/architecture.h"
#include "engine/models/decoder.h"

namespace lockstep {
namespace {

constexpr DecoderStyle kStyle{.architecture = "llama", .rope = RopeStyle::kAdjacent};

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  const std::string type = checkpoint.text("model_type", "");
  ModelConfig config{.context = 2048, .epsilon = 1e-6F};
  if (type == "mistral" || type == "ministral") {
    config = {.kv_heads = 8, .context = 131072, .epsilon = 1e-6F, .window = 4096};
  } else if (type == "mixtral") {
    config = {
        .kv_heads = 8, .context = 131072, .rope_base = 1e6F, .experts = 8, .chosen_experts = 2};
  }
  if (type != "llama" && checkpoint.mentions("sliding_window")) {
    config.window = checkpoint.size("sliding_window", 0);
  }
  const bool lists_windows = type == "mistral" || type == "ministral";
  const std::string sliding = R"("sliding_attention")";
  const std::string full = R"("full_attention")";
  checkpoint.expect_each("layer_types", lists_windows && config.window > 0
                                            ? std::vector{sliding, full}
                                            : std::vector{config.window > 0 ? sliding : full});
  for (const auto& [key, part] :
       {std::pair("attention_bias", ".self_attn."), std::pair("mlp_bias", ".mlp.")}) {
    if (!checkpoint.flag(key, false) || type != "llama") {
      checkpoint.drop_biases(part);
    }
  }
  config = import_decoder(checkpoint, config, kStyle);
  if (checkpoint.lists("layer_types", full)) {
    // Layers with a window and without one see the same keys until the window is full.
    if (checkpoint.lists("layer_types", sliding)) {
      config.context = std::min(config.context, config.window);
    }
    config.window = 0;
  }
  return config;
}

}  // namespace

constinit const Architecture kLlama{.name = kStyle.architecture,
                                    .model_types = {"llama", "mistral", "ministral", "mixtral"},
                                    .epsilon_key = "attention.layer_norm_rms_epsilon",
                                    .rotary = true,
                                    .layer_config = decoder_layer<kStyle>,
                                    .forward = decoder_forward<kStyle>,
                                    .import_checkpoint = import_checkpoint};

}  // namespace lockstep
