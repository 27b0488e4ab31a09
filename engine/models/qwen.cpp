// Qwen 2 and 2.5, with biases on queries, keys and values; Qwen 3, which norms each head instead;
// and Qwen 3's mixture of experts.
#include "engine/models/architecture.h"
#include "engine/models/decoder.h"

namespace lockstep {
namespace {

constexpr DecoderStyle kQwen2Style{.architecture = "qwen2"};
constexpr DecoderStyle kQwen3Style{.architecture = "qwen3", .head_norms = true};
constexpr DecoderStyle kQwen3MoeStyle{.architecture = "qwen3moe", .head_norms = true};

template <const DecoderStyle& Style>
ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  // Their windows cover the layers from `max_window_layers` on, or the listed ones.
  checkpoint.expect_each("layer_types", {R"("full_attention")"});
  const bool has_window =
      checkpoint.has_value("sliding_window") || !checkpoint.mentions("sliding_window");
  const bool covers_layers =
      Style.architecture == kQwen3MoeStyle.architecture ||
      (!checkpoint.has_value("layer_types") &&
       checkpoint.real("max_window_layers", 28) < checkpoint.real("num_hidden_layers", 0));
  if (has_window && covers_layers) {
    checkpoint.expect("use_sliding_window", {"false"});
  }
  checkpoint.drop_biases(".mlp.");
  if (Style.architecture == kQwen2Style.architecture) {
    checkpoint.drop_biases(".o_proj.");
  } else if (!checkpoint.flag("attention_bias", false)) {
    checkpoint.drop_biases(".self_attn.");
  }
  ModelConfig config{.kv_heads = 32, .context = 32768, .epsilon = 1e-6F};
  if (Style.architecture == kQwen3Style.architecture) {
    config.head_dim = 128;
  } else if (Style.architecture == kQwen3MoeStyle.architecture) {
    config.kv_heads = 4;
    config.experts = 128;
    config.chosen_experts = 8;
    config.expert_intermediate_size = 768;
    config.normalise_routes = checkpoint.flag("norm_topk_prob", false);
  }
  return import_decoder(checkpoint, config, Style);
}

template <const DecoderStyle& Style>
constexpr Architecture architecture(std::string_view model_type) noexcept {
  return {.name = Style.architecture,
          .model_types = {model_type},
          .epsilon_key = "attention.layer_norm_rms_epsilon",
          .rotary = true,
          .layer_config = decoder_layer<Style>,
          .forward = decoder_forward<Style>,
          .import_checkpoint = import_checkpoint<Style>};
}

}  // namespace

constinit const Architecture kQwen2 = architecture<kQwen2Style>("qwen2");
constinit const Architecture kQwen3 = architecture<kQwen3Style>("qwen3");
constinit const Architecture kQwen3Moe = architecture<kQwen3MoeStyle>("qwen3_moe");

}  // namespace lockstep
