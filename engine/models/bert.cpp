// BERT as an embedding model: learned positions, attention over the whole sequence, and a layer
// norm after each block.
#include "engine/base/strings.h"
#include "engine/models/checkpoint.h"
#include "engine/models/config_keys.h"
#include "engine/models/forward.h"
#include "engine/models/rearrange.h"
#include "engine/models/sentence_transformers.h"

namespace lockstep {
namespace {

LayerConfig layer_config(const ModelConfig& config, int /*layer*/) {
  return default_layer(config);
}

ValueId attention(Forward& pass, const ModelConfig& config, ValueId x) {
  const ValueId queries = pass.heads("attn_q", x, config.heads);
  const ValueId keys = pass.heads("attn_k", x, config.kv_heads);
  const ValueId values = pass.heads("attn_v", x, config.kv_heads);
  return pass.linear("attn_output", pass.attend(queries, keys, values), config.hidden_size);
}

ValueId feed_forward(Forward& pass, const ModelConfig& config, ValueId x) {
  const ValueId up = pass.linear("ffn_up", x, config.intermediate_size);
  return pass.linear("ffn_down", pass.apply("ffn_activation", GeluErf{}, {up}), config.hidden_size);
}

ValueId embed(Forward& pass, const ModelConfig& config) {
  const ModelInputs& inputs = pass.inputs();
  LOCKSTEP_ASSERT(inputs.encoder.has_value());
  const ValueId tokens = pass.embed("token_embd", config.vocabulary, inputs.tokens);
  const ValueId types =
      pass.embed("token_types", config.encoder.token_types, inputs.encoder->token_types);
  const ValueId typed = pass.apply("typed_embedding", Add{}, {tokens, types});
  return pass.apply("embedding", Add{},
                    {typed, pass.embed("position_embd", config.context, inputs.positions)});
}

ValueId forward(Forward& pass, const ModelConfig& config) {
  const LayerNorm norm{config.epsilon};
  ValueId x = pass.norm("token_embd_norm", norm, embed(pass, config));
  for (int layer = 0; layer < config.layers; ++layer) {
    pass.enter_layer(layer);
    x = pass.apply("attn_residual", Add{}, {x, attention(pass, config, x)});
    x = pass.norm("attn_output_norm", norm, x);
    x = pass.apply("ffn_residual", Add{}, {x, feed_forward(pass, config, x)});
    x = pass.scaled_norm("layer_output_norm", norm, x);
    x = pass.finish_layer(x, pass.tensor("layer_output_norm.bias", {config.hidden_size}));
  }
  return pass.embeddings(x);
}

/// GGUF has no key for normalising, which llama.cpp's programs do wherever a file names a pooling.
void read_keys(const KeyReader& keys, ModelConfig& config) {
  if (keys.flag("attention.causal", true)) {
    refuse("{} is not false, and BERT is supported only as an encoder", keys("attention.causal"));
  }
  keys.expect("attention.sliding_window", 0);
  const int64_t pooling = keys.count("pooling_type", static_cast<int64_t>(Pooling::kLast));
  config.encoder = {.pooling = pooling == 0 ? Pooling::kMean : static_cast<Pooling>(pooling),
                    .normalise = keys.flag("normalize_embeddings", pooling > 0)};
}

void write_keys(const ModelConfig& config, const KeyWriter& keys) {
  keys.set("attention.causal", false);
  keys.set_size("pooling_type", static_cast<int64_t>(config.encoder.pooling));
  keys.set("normalize_embeddings", config.encoder.normalise);
}

/// Older files have another prefix and other names for a norm's parts. The heads of pre-training
/// are no part of an embedding.
std::string usual_name(std::string name) {
  if (name.starts_with("classifier.") || name.starts_with("qa_outputs.")) {
    refuse(
        "tensor {} is of a task's head, and BERT is supported only as an embedding model; a "
        "reranker runs in llama.cpp, from a GGUF file",
        printable(name));
  }
  for (const auto& [old, usual] : {std::pair(".gamma", ".weight"), std::pair(".beta", ".bias")}) {
    if (name.ends_with(old)) {
      name = name.substr(0, name.rfind('.')) + usual;
    }
  }
  for (const std::string_view prefix : {"bert.", "encoder."}) {
    name.erase(0, name.starts_with(prefix) ? prefix.size() : 0);
  }
  if (name.starts_with("layer.")) {
    name.insert(name.find('.'), "s");
  }
  return name.starts_with("pooler.") || name.starts_with("cls.") ? "" : name;
}

ModelConfig import_config(const Checkpoint& checkpoint) {
  checkpoint.expect("hidden_act", {R"("gelu")"});
  checkpoint.expect("position_embedding_type", {R"("absolute")"});
  checkpoint.expect("is_decoder", {"false"});
  checkpoint.flag("tie_word_embeddings", true);  // Of a head that we leave out.
  ModelConfig config{.architecture = "bert",
                     .layers = checkpoint.size("num_hidden_layers"),
                     .hidden_size = checkpoint.size("hidden_size"),
                     .intermediate_size = checkpoint.size("intermediate_size"),
                     .heads = checkpoint.size("num_attention_heads"),
                     .vocabulary = checkpoint.size("vocab_size"),
                     .context = checkpoint.size("max_position_embeddings", 512),
                     .epsilon = checkpoint.real("layer_norm_eps", 1e-12F),
                     .encoder = {.token_types = checkpoint.size("type_vocab_size", 2)}};
  config.kv_heads = config.heads;
  config.head_dim = config.hidden_size / config.heads;
  return config;
}

ModelConfig import_checkpoint(Checkpoint& checkpoint) {
  ModelConfig config = import_config(checkpoint);
  const int64_t positions = config.context;
  import_sentence_transformer(checkpoint, config);
  checkpoint.rename(usual_name);
  checkpoint.take("embeddings.word_embeddings", "token_embd");
  checkpoint.take("embeddings.token_type_embeddings", "token_types");
  checkpoint.take(
      "embeddings.position_embeddings", "position_embd", [&](const TensorSource& table) {
        expect_type("it", table.type, {table.type.dtype, {positions, config.hidden_size}});
        return part_of(table, 0, config.context);
      });
  checkpoint.take("embeddings.LayerNorm", "token_embd_norm");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    checkpoint.take_in_layer(layer, {{"attention.self.query", "attn_q"},
                                     {"attention.self.key", "attn_k"},
                                     {"attention.self.value", "attn_v"},
                                     {"attention.output.dense", "attn_output"},
                                     {"attention.output.LayerNorm", "attn_output_norm"},
                                     {"intermediate.dense", "ffn_up"},
                                     {"output.dense", "ffn_down"},
                                     {"output.LayerNorm", "layer_output_norm"}});
  }
  return config;
}

}  // namespace

constinit const Architecture kBert{.name = "bert",
                                   .model_types = {"bert"},
                                   .epsilon_key = "attention.layer_norm_epsilon",
                                   .rotary = false,
                                   .layer_config = layer_config,
                                   .forward = forward,
                                   .import_checkpoint = import_checkpoint,
                                   .read_keys = read_keys,
                                   .write_keys = write_keys};

}  // namespace lockstep
