// Qwen 3.5's keys in GGUF, and its keys and tensors in a Hugging Face folder.
#include "engine/math/exp64.h"
#include "engine/models/decoder.h"
#include "engine/models/layer_import.h"
#include "engine/models/qwen35.h"
#include "engine/models/rearrange.h"
#include "engine/models/rope_import.h"
#include "engine/models/usual_tensors.h"
#include "engine/tensor/finite.h"

namespace lockstep::qwen35 {
namespace {

constexpr int64_t kUsualInterval = 4;
constexpr int64_t kMostHeads = 1 << 12;
/// They share a head's pairs among an image's axes. In a text, every axis has the same position.
constexpr std::string_view kSectionsKey = "rope.dimension_sections";

/// The last of each so many layers has attention.
auto every(int64_t interval) {
  return [interval](int64_t layer) { return (layer + 1) % interval == 0; };
}

Recurrence read_delta_net(const KeyReader& keys) {
  Recurrence sizes{.taps = keys.size("ssm.conv_kernel", {}, CausalConv::kMaxTaps),
                   .heads = keys.size("ssm.time_step_rank", {}, kMostHeads),
                   .key_heads = keys.size("ssm.group_count", {}, kMostHeads),
                   .key_dim = keys.size("ssm.state_size", {}, GatedDeltaNet::kMaxKeyDim)};
  const int64_t width = keys.size("ssm.inner_size");
  if (width % sizes.heads != 0) {
    refuse("{} is {}, which is not {} whole heads", keys("ssm.inner_size"), width, sizes.heads);
  }
  sizes.value_dim = width / sizes.heads;
  return sizes;
}

/// A folder has the heads of one key head side by side, and GGUF has them key_heads apart. The
/// heads start at `first`, and each is `width` wide.
Order tiled_heads(const Recurrence& sizes, int64_t first, int64_t width) {
  return [=, each = sizes.heads / sizes.key_heads, key_heads = sizes.key_heads](int64_t index) {
    const int64_t head = (index - first) / width;
    const int64_t stored = head % key_heads * each + head / key_heads;
    return index < first ? index : index + (stored - head) * width;
  };
}

void import_delta_net(Checkpoint& checkpoint, const Recurrence& sizes, int64_t layer) {
  const auto take = [&](const char* from, const char* to, int64_t first, int64_t width,
                        const Checkpoint::Transform& transform = std::identity{}, int axis = 0) {
    const auto tiled = [&](const TensorSource& stored) {
      const TensorSource tensor = transform(stored);
      const Shape& shape = tensor.type.shape;
      if (const int64_t all = first + sizes.heads * width; shape.rank() > 2 || shape[axis] != all) {
        refuse("it is {}, but the model's sizes call for {} {}", stored.type.to_string(), all,
               axis == 0 ? "rows" : "columns");
      }
      const auto reordered = axis == 0 ? reordered_rows : reordered_columns;
      return sizes.heads == sizes.key_heads ? tensor
                                            : reordered(tensor, tiled_heads(sizes, first, width));
    };
    checkpoint.add(
        fmt::format("blk.{}.{}", layer, to),
        checkpoint.with_tensor(fmt::format("layers.{}.linear_attn.{}", layer, from), tiled));
  };
  const auto negative_exp = [layer](const TensorSource& logs) {
    return refusing_non_finite(
        mapped_vector(logs, [](float log) { return static_cast<float>(-math::exp64(log)); }),
        fmt::format("A_log of layer {}", layer), "its exponential overflows");
  };
  const int64_t before_values = 2 * sizes.key_heads * sizes.key_dim;
  take("in_proj_qkv.weight", "attn_qkv.weight", before_values, sizes.value_dim);
  take("conv1d.weight", "ssm_conv1d.weight", before_values, sizes.value_dim, convolution_taps);
  take("in_proj_z.weight", "attn_gate.weight", 0, sizes.value_dim);
  take("in_proj_a.weight", "ssm_alpha.weight", 0, 1);
  take("in_proj_b.weight", "ssm_beta.weight", 0, 1);
  take("dt_bias", "ssm_dt.bias", 0, 1);
  take("A_log", "ssm_a", 0, 1, negative_exp);
  take("out_proj.weight", "ssm_out.weight", 0, sizes.value_dim, std::identity{}, 1);
  checkpoint.take_in_layer(layer, {{"linear_attn.norm", "ssm_norm"}});
}

void import_layer(Checkpoint& checkpoint, const ModelConfig& config, int64_t layer) {
  checkpoint.take_in_layer(
      layer,
      {{"input_layernorm", "attn_norm"}, {"post_attention_layernorm", "post_attention_norm"}},
      plus_one);
  if (config.is_recurrent(layer)) {
    import_delta_net(checkpoint, config.recurrence, layer);
  } else {
    import_projections(checkpoint, layer);
    checkpoint.take_in_layer(
        layer, {{"self_attn.q_norm", "attn_q_norm"}, {"self_attn.k_norm", "attn_k_norm"}},
        plus_one);
  }
  if (config.experts == 0) {
    import_gated_network(checkpoint, layer);
    return;
  }
  import_experts(checkpoint, config, layer, "mlp.");
  checkpoint.take_in_layer(layer, {{"mlp.gate", "ffn_gate_inp"},
                                   {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
                                   {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                                   {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                                   {"mlp.shared_expert.down_proj", "ffn_down_shexp"}});
}

Recurrence import_recurrence(const Checkpoint& checkpoint, int64_t layers) {
  const int64_t interval = checkpoint.size("full_attention_interval", kUsualInterval);
  Recurrence sizes{
      .pattern = import_layer_pattern(checkpoint, layers, "linear_attention", every(interval)),
      .taps = checkpoint.size("linear_conv_kernel_dim", 4),
      .heads = checkpoint.size("linear_num_value_heads", 32),
      .key_heads = checkpoint.size("linear_num_key_heads", 16),
      .key_dim = checkpoint.size("linear_key_head_dim", 128),
      .value_dim = checkpoint.size("linear_value_head_dim", 128)};
  if (sizes.heads % sizes.key_heads != 0) {
    checkpoint.refuse_value("linear_num_value_heads", "a multiple of linear_num_key_heads");
  }
  return sizes;
}

ModelConfig import_config(Checkpoint& checkpoint, bool has_experts) {
  ModelConfig config{.architecture = has_experts ? "qwen35moe" : "qwen35",
                     .kv_heads = has_experts ? 2 : 4,
                     .head_dim = 256,
                     .context = 32768,
                     .epsilon = 1e-6F};
  if (has_experts) {
    config.experts = 256;
    config.chosen_experts = 8;
    config.intermediate_size = config.expert_intermediate_size = 512;
    config.mixture.gated_shared_size = checkpoint.size("shared_expert_intermediate_size", 512);
    checkpoint.expect("norm_topk_prob", {"true"});
  }
  import_decoder_sizes(checkpoint, config);
  config.intermediate_size =
      has_experts ? config.expert_intermediate_size : config.intermediate_size;
  import_rope(checkpoint, config, kRopeParameters, 0.25);
  config.recurrence = import_recurrence(checkpoint, config.layers);
  checkpoint.expect("attn_output_gate", {"true"});
  checkpoint.expect("output_gate_type", {R"("silu")", R"("swish")"});
  // These are for images, for the layer that drafts tokens, for a server's cache, or repeat
  // another key.
  for (const char* key : {"rope_parameters/mrope_interleaved", "rope_scaling/mrope_interleaved",
                          "partial_rotary_factor", "mtp_num_hidden_layers",
                          "mtp_use_dedicated_embeddings", "mamba_ssm_dtype"}) {
    checkpoint.mentions(key);
  }
  for (const char* group : {kRopeParameters, "rope_scaling"}) {
    checkpoint.mentions(std::string(group) + "/mrope_section");
  }
  return config;
}

}  // namespace

void read_keys(const KeyReader& keys, ModelConfig& config) {
  keys(kSectionsKey);
  const auto has_attention = every(keys.size("full_attention_interval", kUsualInterval));
  const auto listed = keys.by_layer(kRecurrentLayersKey, config.layers);
  config.recurrence = read_delta_net(keys);
  config.recurrence.pattern = layer_pattern(config.layers, [&](int64_t layer) {
    return listed ? (*listed)[layer] == 0 : has_attention(layer);
  });
  if (keys.is_set("expert_count")) {
    keys("feed_forward_length");  // No layer has such a network.
    config.intermediate_size = keys.size("expert_feed_forward_length");
    config.mixture.gated_shared_size = keys.size("expert_shared_feed_forward_length");
  }
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  const Recurrence& sizes = config.recurrence;
  keys.set(kSectionsKey, std::vector<int32_t>{11, 11, 10, 0});
  keys.set_size("ssm.conv_kernel", sizes.taps);
  keys.set_size("ssm.time_step_rank", sizes.heads);
  keys.set_size("ssm.group_count", sizes.key_heads);
  keys.set_size("ssm.state_size", sizes.key_dim);
  keys.set_size("ssm.inner_size", sizes.heads * sizes.value_dim);
  const auto interval = static_cast<int64_t>(sizes.pattern.find(Recurrence::kAttention) + 1);
  if (interval > 0 && sizes.pattern == layer_pattern(config.layers, every(interval))) {
    keys.set_size("full_attention_interval", interval);
  } else {
    std::vector<int32_t> listed;
    for (const char kind : sizes.pattern) {
      listed.push_back(kind == Recurrence::kRecurrent ? 1 : 0);
    }
    keys.set(kRecurrentLayersKey, listed);
  }
  if (config.experts > 0) {
    keys.set_size("expert_shared_feed_forward_length", config.mixture.gated_shared_size);
  }
}

/// Newer converters join the matrices that share an input.
void tidy_gguf(ModelSource& source) {
  const std::string architecture = source.metadata.text("general.architecture").value_or("");
  drop_draft_layers(source, architecture);
  const KeyReader keys(source.metadata, architecture);
  const Recurrence sizes = read_delta_net(keys);
  for (int64_t layer = 0; layer < keys.size("block_count"); ++layer) {
    const auto name = [&](const char* stem) {
      return fmt::format("blk.{}.{}.weight", layer, stem);
    };
    split_rows(source.tensors, name("attn_qkv_gate"),
               2 * sizes.key_heads * sizes.key_dim + sizes.heads * sizes.value_dim,
               name("attn_qkv"), name("attn_gate"));
    split_rows(source.tensors, name("ssm_beta_alpha"), sizes.heads, name("ssm_beta"),
               name("ssm_alpha"));
    if (const auto gate = source.tensors.find(name("ffn_gate_inp_shexp"));
        gate != source.tensors.end() && gate->second.type.shape.rank() == 1) {
      gate->second.type.shape = {1, gate->second.type.shape.width()};
    }
  }
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  const std::string type = checkpoint.text("model_type", "");
  type.ends_with("_text") ? checkpoint.keep_text_tensors() : checkpoint.keep_text_model();
  checkpoint.forget("mtp.");
  ModelConfig config = import_config(checkpoint, type.starts_with("qwen3_5_moe"));
  if (!checkpoint.flag("attention_bias", false)) {
    checkpoint.drop_biases(".self_attn.");
  }
  checkpoint.take_embedding("embed_tokens", false);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    import_layer(checkpoint, config, layer);
  }
  checkpoint.take("norm", "output_norm", plus_one);
  checkpoint.take_output(false);
  return config;
}

}  // namespace lockstep::qwen35
