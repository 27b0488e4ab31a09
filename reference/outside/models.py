"""The config.json of each model, spelled as on the Hub."""

from typing import Any

Config = dict[str, Any]

VOCABULARY = 40
WINDOW = 70
LENGTH = 4200
# Both sides of a cache block, of the window and of the scaled models' original context.
POSITIONS = (0, 3, 64, WINDOW - 1, WINDOW, 511, 512, 2049, LENGTH - 1)

_LLAMA: Config = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
# As in the real ones, the heads together are wider than the model.
_QWEN3 = _LLAMA | {"model_type": "qwen3", "head_dim": 32, "rms_norm_eps": 1e-6, "rope_theta": 1e6}
_QWEN3_MOE = _QWEN3 | {
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
}
_YARN: Config = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 512}

_GEMMA3 = _LLAMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 4,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 10000.0,
    "sliding_window": WINDOW,
    "tie_word_embeddings": True,
}

# Like the E models: embeddings by layer, and last layers that share a cache.
_GEMMA4: Config = {
    "model_type": "gemma4_text",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "global_head_dim": 512,
    "max_position_embeddings": 8192,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 1e6,
        },
    },
    "rms_norm_eps": 1e-6,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}
# Like 26B-A4B: experts, and global layers whose keys are their values.
_GEMMA4_MOE = _GEMMA4 | {
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "global_head_dim": 64,
    "num_kv_shared_layers": 0,
    "use_double_wide_mlp": False,
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
    "final_logit_softcapping": 30.0,
}

_GPT_OSS = _LLAMA | {
    "model_type": "gpt_oss",
    "head_dim": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_theta": 150000.0,
    "rope_scaling": _YARN | {"truncate": False},
}

_DEEPSEEK2 = _LLAMA | {
    "model_type": "deepseek_v2",
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "kv_lora_rank": 64,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 48,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_shared_experts": 2,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 1.0,
    "rope_scaling": _YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
}
_DEEPSEEK3 = _DEEPSEEK2 | {
    "model_type": "deepseek_v3",
    "n_shared_experts": 1,
    "n_group": 4,
    "topk_group": 2,
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "rope_scaling": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}

# Two heads share each key head, and a quarter of an attention head is rotated.
_QWEN35: Config = {key: value for key, value in _QWEN3.items() if key != "rope_theta"} | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_QWEN35_MOE = {key: value for key, value in _QWEN35.items() if key != "intermediate_size"} | {
    "model_type": "qwen3_5_moe_text",
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}

_LFM2_COMMON: Config = {key: value for key, value in _LLAMA.items() if key != "rms_norm_eps"} | {
    "num_hidden_layers": 4,
    "layer_types": ["conv", "conv", "full_attention", "conv"],
    "norm_eps": 1e-5,
    "rope_theta": 1e6,
    "conv_L_cache": 3,
    "conv_bias": False,
    "tie_word_embeddings": True,
}
# Its feed-forward networks come to a width of 96.
_LFM2 = _LFM2_COMMON | {
    "model_type": "lfm2",
    "block_ff_dim": 130,
    "block_auto_adjust_ff_dim": True,
    "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 32,
}
_LFM2_MOE = _LFM2_COMMON | {
    "model_type": "lfm2_moe",
    "num_dense_layers": 1,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "use_expert_bias": True,
}

BERT: Config = {
    "model_type": "bert",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
}

# The decoders.
MODELS: dict[str, Config] = {
    "deepseek2": _DEEPSEEK2,
    # With the real latent vector of 512 + 64.
    "deepseek2-lite": _DEEPSEEK2
    | {"q_lora_rank": None, "kv_lora_rank": 512, "qk_rope_head_dim": 64},
    "deepseek2-groups": _DEEPSEEK2
    | {
        "topk_method": "group_limited_greedy",
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 4.0,
    },
    "deepseek3": _DEEPSEEK3,
    "glm4-lite": _DEEPSEEK3
    | {
        "model_type": "glm4_moe_lite",
        "n_group": 1,
        "topk_group": 1,
        "rms_norm_eps": 1e-3,
        "rope_scaling": None,
    },
    "gemma4": _GEMMA4,
    "gemma4-moe": _GEMMA4_MOE,
    "gpt-oss": _GPT_OSS,
    "gemma3": _GEMMA3
    | {"num_hidden_layers": 7, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3-tuned": _GEMMA3
    | {"sliding_window_pattern": 2, "query_pre_attn_scalar": 24, "rope_local_base_freq": 5000.0},
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": VOCABULARY,
        "n_embd": 64,
        "n_layer": 2,
        "n_head": 2,
        "n_positions": LENGTH,
        "bos_token_id": 0,
        "eos_token_id": 0,
    },
    "lfm2": _LFM2,
    "lfm2moe": _LFM2_MOE,
    "lfm2moe-tuned": _LFM2_MOE
    | {"conv_L_cache": 5, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
    "llama": _LLAMA,
    "llama3": _LLAMA
    | {
        "head_dim": 32,
        "rope_theta": 500000.0,
        "tie_word_embeddings": True,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 512,
        },
    },
    "llama-linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "llama-yarn": _LLAMA | {"rope_scaling": _YARN},
    "llama-yarn-tuned": _LLAMA
    | {
        "head_dim": 32,
        "rope_scaling": _YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.1},
    },
    "mistral": _LLAMA | {"model_type": "mistral", "sliding_window": WINDOW},
    "ministral": _LLAMA | {"model_type": "ministral", "sliding_window": WINDOW, "head_dim": 16},
    "mixtral": _LLAMA
    | {
        "model_type": "mixtral",
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "rope_theta": 1e6,
    },
    # As in the real ones, a window is named and not used.
    "qwen2": _LLAMA
    | {
        "model_type": "qwen2",
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "sliding_window": WINDOW,
        "use_sliding_window": False,
    },
    "qwen3": _QWEN3,
    "qwen35": _QWEN35,
    # With layers in no period, narrower keys than values, and a key head for each head.
    "qwen35-tuned": _QWEN35
    | {
        "layer_types": ["full_attention", "linear_attention", "linear_attention", "full_attention"],
        "linear_num_key_heads": 4,
        "linear_key_head_dim": 20,
        "rms_norm_eps": 1e-3,
        "rope_parameters": _YARN | {"rope_theta": 1e7, "partial_rotary_factor": 0.5},
    },
    "qwen35moe": _QWEN35_MOE,
    "qwen3-yarn": _QWEN3 | {"rope_scaling": _YARN},
    "qwen3moe": _QWEN3_MOE | {"norm_topk_prob": True},
    "qwen3moe-unnormalised": _QWEN3_MOE | {"norm_topk_prob": False},
}
