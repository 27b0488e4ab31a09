"""The names and shapes of the tensors that a Hugging Face folder has, by its config.json."""

from collections.abc import Iterator

from outside.models import Config

Shapes = Iterator[tuple[str, tuple[int, ...]]]


def _gpt2_shapes(config: Config) -> Shapes:
    width = config["n_embd"]
    modules: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for layer in range(config["n_layer"]):
        modules |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.mlp.c_fc": (width, 4 * width),
            f"h.{layer}.mlp.c_proj": (4 * width, width),
        }
    yield "transformer.wte.weight", (config["vocab_size"], width)
    yield "transformer.wpe.weight", (config["n_positions"], width)
    for name, shape in modules.items():
        yield f"transformer.{name}.weight", shape
        yield f"transformer.{name}.bias", shape[-1:]


def _attention_shapes(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head_width = config.get("head_dim", width // heads)
    kv_heads = config["num_key_value_heads"]
    for name, count in (("q", heads), ("k", kv_heads), ("v", kv_heads)):
        yield f"self_attn.{name}_proj.weight", (count * head_width, width)
        if config["model_type"] in {"qwen2", "gpt_oss"}:
            yield f"self_attn.{name}_proj.bias", (count * head_width,)
        if config["model_type"].startswith(("qwen3", "gemma3")) and name != "v":
            yield f"self_attn.{name}_norm.weight", (head_width,)
    yield "self_attn.o_proj.weight", (width, heads * head_width)


def _gated_shapes(
    owner: str, width: int, hidden: int, names: str = "gate_proj up_proj down_proj"
) -> Shapes:
    gate, up, down = names.split()
    yield f"{owner}.{gate}.weight", (hidden, width)
    yield f"{owner}.{up}.weight", (hidden, width)
    yield f"{owner}.{down}.weight", (width, hidden)


def _feed_forward_shapes(config: Config) -> Shapes:
    width = config["hidden_size"]
    hidden = config.get("moe_intermediate_size") or config["intermediate_size"]
    block, names = "mlp", "gate_proj up_proj down_proj"
    if config["model_type"] == "mixtral":
        block, names = "block_sparse_moe", "w1 w3 w2"
    elif config["model_type"] == "lfm2_moe":
        block, names = "feed_forward", "w1 w3 w2"
    experts = sum(
        config.get(key, 0) for key in ("num_experts", "num_local_experts", "n_routed_experts")
    )
    if experts:
        yield f"{block}.gate.weight", (experts, width)
    for owner in [f"{block}.experts.{expert}" for expert in range(experts)] or [block]:
        yield from _gated_shapes(owner, width, hidden, names)


def _norm_shapes(config: Config, *more: str) -> Shapes:
    for name in ("input", "post_attention", *more):
        yield f"{name}_layernorm.weight", (config["hidden_size"],)


def _llama_layer(config: Config, _layer: int) -> Shapes:
    is_gemma = config["model_type"] == "gemma3_text"
    yield from _norm_shapes(config, *(("pre_feedforward", "post_feedforward") if is_gemma else ()))
    yield from _attention_shapes(config)
    yield from _feed_forward_shapes(config)


def _gpt_oss_layer(config: Config, _layer: int) -> Shapes:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    experts = config["num_local_experts"]
    yield from _norm_shapes(config)
    yield from _attention_shapes(config)
    yield from {
        "self_attn.o_proj.bias": (width,),
        "self_attn.sinks": (config["num_attention_heads"],),
        "mlp.router.weight": (experts, width),
        "mlp.router.bias": (experts,),
        "mlp.experts.gate_up_proj": (experts, width, 2 * hidden),
        "mlp.experts.gate_up_proj_bias": (experts, 2 * hidden),
        "mlp.experts.down_proj": (experts, hidden, width),
        "mlp.experts.down_proj_bias": (experts, width),
    }.items()


def _deepseek_layer(config: Config, layer: int) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    rank, rotated = config["kv_lora_rank"], config["qk_rope_head_dim"]
    plain, value = config["qk_nope_head_dim"], config["v_head_dim"]
    yield from _norm_shapes(config)
    if query_rank := config["q_lora_rank"]:
        yield "self_attn.q_a_proj.weight", (query_rank, width)
        yield "self_attn.q_a_layernorm.weight", (query_rank,)
        yield "self_attn.q_b_proj.weight", (heads * (plain + rotated), query_rank)
    else:
        yield "self_attn.q_proj.weight", (heads * (plain + rotated), width)
    yield "self_attn.kv_a_proj_with_mqa.weight", (rank + rotated, width)
    yield "self_attn.kv_a_layernorm.weight", (rank,)
    yield "self_attn.kv_b_proj.weight", (heads * (plain + value), rank)
    yield "self_attn.o_proj.weight", (width, heads * value)
    if layer < config["first_k_dense_replace"]:
        yield from _gated_shapes("mlp", width, config["intermediate_size"])
        return
    yield from _feed_forward_shapes(config)
    shared = config["n_shared_experts"] * config["moe_intermediate_size"]
    yield from _gated_shapes("mlp.shared_experts", width, shared)
    if config["model_type"] != "deepseek_v2":
        yield "mlp.gate.e_score_correction_bias", (config["n_routed_experts"],)


def _gemma4_attention(config: Config, layer: int, shares_cache: bool) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    is_global = config["layer_types"][layer] == "full_attention"
    head_width = config["global_head_dim" if is_global else "head_dim"]
    keys_are_values = is_global and config.get("attention_k_eq_v", False)
    kv_heads = config["num_global_key_value_heads" if keys_are_values else "num_key_value_heads"]
    yield "self_attn.q_proj.weight", (heads * head_width, width)
    yield "self_attn.q_norm.weight", (head_width,)
    yield "self_attn.o_proj.weight", (width, heads * head_width)
    if not shares_cache:
        yield "self_attn.k_norm.weight", (head_width,)
        for name in "k" if keys_are_values else "kv":
            yield f"self_attn.{name}_proj.weight", (kv_heads * head_width, width)


def _gemma4_layer(config: Config, layer: int) -> Shapes:
    width = config["hidden_size"]
    shares_cache = layer >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
    yield from _norm_shapes(config, "pre_feedforward", "post_feedforward")
    yield from _gemma4_attention(config, layer, shares_cache)
    times = 2 if shares_cache and config["use_double_wide_mlp"] else 1
    yield from _gated_shapes("mlp", width, times * config["intermediate_size"])
    yield "layer_scalar", (1,)
    if own := config["hidden_size_per_layer_input"]:
        yield "per_layer_input_gate.weight", (own, width)
        yield "per_layer_projection.weight", (width, own)
        yield "post_per_layer_input_norm.weight", (width,)
    if experts := config.get("num_experts"):
        hidden = config["moe_intermediate_size"]
        yield from {
            "router.proj.weight": (experts, width),
            "router.scale": (width,),
            "router.per_expert_scale": (experts,),
            "experts.gate_up_proj": (experts, 2 * hidden, width),
            "experts.down_proj": (experts, width, hidden),
            "pre_feedforward_layernorm_2.weight": (width,),
            "post_feedforward_layernorm_1.weight": (width,),
            "post_feedforward_layernorm_2.weight": (width,),
        }.items()


def _delta_net_shapes(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    yield from {
        "linear_attn.in_proj_qkv.weight": (channels, width),
        "linear_attn.in_proj_z.weight": (values, width),
        "linear_attn.in_proj_a.weight": (heads, width),
        "linear_attn.in_proj_b.weight": (heads, width),
        "linear_attn.conv1d.weight": (channels, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.A_log": (heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
        "linear_attn.out_proj.weight": (width, values),
    }.items()


def _qwen35_layer(config: Config, layer: int) -> Shapes:
    width = config["hidden_size"]
    yield from _norm_shapes(config)
    if config["layer_types"][layer] == "linear_attention":
        yield from _delta_net_shapes(config)
    else:
        for name, shape in _attention_shapes(config):
            yield name, (2 * shape[0], width) if ".q_proj." in name else shape
    yield from _feed_forward_shapes(config)
    if shared := config.get("shared_expert_intermediate_size"):
        yield from _gated_shapes("mlp.shared_expert", width, shared)
        yield "mlp.shared_expert_gate.weight", (1, width)


def _lfm2_layer(config: Config, layer: int) -> Shapes:
    width = config["hidden_size"]
    yield "operator_norm.weight", (width,)
    yield "ffn_norm.weight", (width,)
    if config["layer_types"][layer] == "conv":
        yield "conv.in_proj.weight", (3 * width, width)
        yield "conv.conv.weight", (width, 1, config["conv_L_cache"])
        yield "conv.out_proj.weight", (width, width)
    else:
        for name, shape in _attention_shapes(config):
            yield name.replace("o_proj", "out_proj"), shape
        for name in "qk":
            yield f"self_attn.{name}_layernorm.weight", (width // config["num_attention_heads"],)
    if "num_dense_layers" not in config or layer < config["num_dense_layers"]:
        yield from _gated_shapes("feed_forward", width, config["intermediate_size"], "w1 w3 w2")
        return
    yield from _feed_forward_shapes(config)
    yield "feed_forward.expert_bias", (config["num_experts"],)


def _decoder_shapes(config: Config) -> Shapes:
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    last_norm = "embedding_norm" if config["model_type"].startswith("lfm2") else "norm"
    yield f"model.{last_norm}.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)
    if own := config.get("hidden_size_per_layer_input"):
        yield "model.embed_tokens_per_layer.weight", (config["vocab_size"], layers * own)
        yield "model.per_layer_model_projection.weight", (layers * own, width)
        yield "model.per_layer_projection_norm.weight", (own,)
    others = {"gpt_oss": _gpt_oss_layer, "gemma4_text": _gemma4_layer}
    others |= dict.fromkeys(("lfm2", "lfm2_moe"), _lfm2_layer)
    others |= dict.fromkeys(("qwen3_5_text", "qwen3_5_moe_text"), _qwen35_layer)
    of_layer = (
        _deepseek_layer
        if "kv_lora_rank" in config
        else others.get(config["model_type"], _llama_layer)
    )
    for layer in range(layers):
        for name, shape in of_layer(config, layer):
            yield f"model.layers.{layer}.{name}", shape


def _bert_shapes(config: Config) -> Shapes:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    yield "embeddings.word_embeddings.weight", (config["vocab_size"], width)
    yield "embeddings.position_embeddings.weight", (config["max_position_embeddings"], width)
    yield "embeddings.token_type_embeddings.weight", (config["type_vocab_size"], width)
    modules: dict[str, tuple[int, ...]] = {
        "embeddings.LayerNorm": (width,),
        "pooler.dense": (width, width),
    }
    for layer in range(config["num_hidden_layers"]):
        own: dict[str, tuple[int, ...]] = {
            "attention.self.query": (width, width),
            "attention.self.key": (width, width),
            "attention.self.value": (width, width),
            "attention.output.dense": (width, width),
            "attention.output.LayerNorm": (width,),
            "intermediate.dense": (hidden, width),
            "output.dense": (width, hidden),
            "output.LayerNorm": (width,),
        }
        modules |= {f"encoder.layer.{layer}.{name}": shape for name, shape in own.items()}
    for name, shape in modules.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]


def shapes_of(config: Config) -> Shapes:
    others = {"gpt2": _gpt2_shapes, "bert": _bert_shapes}
    return others.get(config["model_type"], _decoder_shapes)(config)
