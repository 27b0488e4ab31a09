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

MODELS: dict[str, Config] = {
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
    "qwen3-yarn": _QWEN3 | {"rope_scaling": _YARN},
    "qwen3moe": _QWEN3_MOE | {"norm_topk_prob": True},
    "qwen3moe-unnormalised": _QWEN3_MOE | {"norm_topk_prob": False},
}
