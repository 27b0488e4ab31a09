"""The keys for RoPE scaling, windows and experts, as other writers spell them, and bad ones."""

import math
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import HIDDEN, LAYERS, WIDTH, Type, llama_tensors, write_llama
from program import (
    complaint,
    explain,
    lockstep,
    lockstep_json,
    logits,
    logits_digest,
    random_tokens,
)

from outside.checkpoint import random_weights, write_checkpoint
from outside.models import MODELS

VOCABULARY = 40
TENSORS = llama_tensors(VOCABULARY)
TOKENS = random_tokens(90, VOCABULARY)
TYPES = {str: Type.STRING, float: Type.FLOAT32, int: Type.UINT32, bool: Type.BOOL}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}


def model(keys, tensors=TENSORS):
    def add_keys(writer):
        for key, value in keys.items():
            writer.add_key_value(f"llama.{key}", value, TYPES[type(value)])

    return write_llama("model.gguf", tensors, add_keys)


def digest(keys, tensors=TENSORS):
    return logits_digest(model(keys, tensors), TOKENS)


def test_the_spellings_of_linear_scaling_agree():
    expected = digest({"rope.scaling.type": "linear", "rope.scaling.factor": 4.0})
    assert expected != digest({})
    assert digest({"rope.scaling.factor": 4.0}) == expected
    assert digest({"rope.scale_linear": 4.0}) == expected
    divisors = {"rope_freqs.weight": np.full(8, 4, np.float32)}
    assert digest({}, TENSORS | divisors) == expected


def test_keys_that_ask_for_nothing_change_nothing():
    expected = digest({})
    assert digest({"rope.scaling.type": "none", "rope.scaling.factor": 4.0}) == expected
    assert digest({"rope.scaling.factor": 0.0, "attention.sliding_window": 0}) == expected
    assert digest({"expert_count": 0, "expert_used_count": 0}) == expected


def test_yarn_has_the_usual_defaults():
    stated = {
        "rope.scaling.original_context_length": 256,
        "rope.scaling.yarn_beta_fast": 32.0,
        "rope.scaling.yarn_beta_slow": 1.0,
        "rope.scaling.yarn_attn_factor": 1.0,
    }
    assert digest(YARN | stated) == digest(YARN)
    assert digest(YARN | {"rope.scaling.attn_factor": 1.25}) != digest(YARN)


def test_a_window_first_shows_one_token_past_its_length():
    plain = logits(model({}), TOKENS)
    windowed = logits(model({"attention.sliding_window": 65}), TOKENS)
    assert (plain != windowed).any(axis=1).tolist() == [position >= 65 for position in range(90)]


def test_experts_with_equal_scores_are_the_first_ones():
    """With a router of zeros and one expert a token, the model is that of its first expert."""
    random = np.random.default_rng(1)
    tensors = dict(TENSORS)
    for layer in range(LAYERS):
        tensors[f"blk.{layer}.ffn_gate_inp.weight"] = np.zeros((3, WIDTH), np.float32)
        for name in ("gate", "up", "down"):
            first = tensors.pop(f"blk.{layer}.ffn_{name}.weight")
            others = random.normal(size=(2, *first.shape)).astype(np.float32)
            tensors[f"blk.{layer}.ffn_{name}_exps.weight"] = np.concatenate([first[None], others])
    keys = {"expert_count": 3, "expert_used_count": 1, "expert_feed_forward_length": HIDDEN}
    assert digest(keys, tensors) == digest({})
    assert digest(keys | {"expert_weights_norm": False}, tensors) != digest({})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rope.scaling.type": "longrope"}, "none, linear, yarn"),
        ({"rope.scaling.factor": -2.0}, "llama.rope.scaling.factor must be a positive number"),
        (YARN | {"rope.scaling.yarn_beta_fast": math.nan}, "yarn_beta_fast must be a positive"),
        (YARN | {"rope.scaling.yarn_ext_factor": 0.5}, "yarn_ext_factor is 0.5"),
        ({"attention.sliding_window_pattern": 4}, "sliding_window_pattern is not supported"),
        (YARN | {"rope.scaling.yarn_attn_factor": 0.878}, "yarn_attn_factor is 0.878"),
        ({"attention.of_next_year": 0}, "llama.attention.of_next_year is not supported"),
        ({"expert_count": 4}, "llama.expert_used_count is missing"),
        ({"expert_count": 4, "expert_used_count": 5}, "must be between 1 and 4"),
        ({"expert_shared_count": 1}, "expert_shared_count is 1, and only 0"),
        (YARN | {"rope.scaling.yarn_ext_factor": 0.0}, "yarn_ext_factor is 0"),
        ({"expert_weights_scale": math.nan}, "expert_weights_scale is nan"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
        ({"attention.causal": False}, "only causal attention"),
        ({"attention.value_length": 8}, "value_length must be that of the keys"),
        ({"rope.freq_base": 0.0}, "freq_base must be a positive number"),
    ],
)
def test_a_key_that_cannot_be_run_is_named(keys, cause):
    assert cause in complaint("generate", "-m", model(keys), "--tokens", "1,2")


@pytest.mark.parametrize(
    ("divisor", "cause"),
    [(0, "must hold positive"), (-1, "must hold positive"), (math.nan, "a weight is NaN")],
)
def test_a_bad_rope_divisor_is_refused(divisor, cause):
    file = model({}, TENSORS | {"rope_freqs.weight": np.full(8, divisor, np.float32)})
    message = complaint("generate", "-m", file, "--tokens", "1,2")
    assert "tensor rope_freqs.weight" in message
    assert message.count(str(file)) == 1
    assert cause in message


def folder(name, **changes):
    weights = random_weights(MODELS[name])
    return write_checkpoint(Path("model"), MODELS[name] | changes, weights)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("llama", {"rope_scaling": "yarn"}, "rope_scaling: expected an object with a rope_type"),
        ("llama", {"rope_scaling": {"factor": 4}}, "rope_scaling: expected an object"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "rope_scaling/factor: expected a positive"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 0}}, "rope_scaling/factor"),
        ("llama", {"rope_theta": 0}, "rope_theta: expected a positive number"),
        ("qwen2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}, "use_sliding_window"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("gpt2", {"is_causal": False}, "is_causal"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantised with gptq"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"transformers_weights": "model.safetensors.index.json"}, "transformers_weights"),
        ("llama", {"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.5}}}, "per_layer_config"),
        ("gpt2", {"num_hidden_layers": 1}, "num_hidden_layers"),
        ("qwen3moe", {"mlp_only_layers": [0, 1]}, "mlp.gate_proj.weight is missing"),
        ("qwen3moe", {"decoder_sparse_step": 9}, "mlp.gate_proj.weight is missing"),
    ],
)
def test_a_config_that_cannot_be_run_is_named(name, changes, cause):
    assert cause in complaint("generate", "-m", folder(name, **changes), "--tokens", "1,2")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 99, "sliding_window": 4}),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1, "sliding_window": None}),
        (
            "qwen2",
            {
                "use_sliding_window": True,
                "max_window_layers": 1,
                "layer_types": ["full_attention"] * 2,
            },
        ),
        ("qwen3", {"dual_chunk_attention_config": {"chunk_size": 8}}),
        ("llama", {"rope_scaling": {}}),
    ],
)
def test_a_config_that_means_the_same_model_gives_its_bits(name, changes):
    expected = logits_digest(folder(name), TOKENS)
    assert logits_digest(folder(name, **changes), TOKENS) == expected


def test_a_scaling_that_is_added_beside_the_saved_rope_parameters_counts():
    scaling = {"type": "yarn", "factor": 4.0}
    expected = logits_digest(folder("qwen2", rope_theta=5e5, rope_scaling=scaling), TOKENS)
    saved = {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}
    assert logits_digest(folder("qwen2", **saved), TOKENS) != expected
    assert logits_digest(folder("qwen2", **saved, rope_scaling=scaling), TOKENS) == expected
    assert "transformers 5 takes 10000" in lockstep("info", "-m", "model").stderr
    saved["rope_parameters"] |= {"beta_fast": 4}
    assert logits_digest(folder("qwen2", **saved, rope_scaling=scaling), TOKENS) == expected
    assert "not used: rope_parameters/beta_fast" in lockstep("info", "-m", "model").stderr


def test_keys_that_nothing_reads_are_reported(real_model):
    assert lockstep("info", "-m", real_model).stderr == ""
    changes = {"output_scale": 1, "rope_scaling": {"type": "linear", "factor": 2, "odd": 1}}
    printed = lockstep("info", "-m", folder("llama", **changes)).stderr
    assert "were not used: output_scale, rope_scaling/odd" in printed


def with_tensors(tensors, **changes):
    weights = random_weights(MODELS["llama"]) | tensors
    kept = {name: tensor for name, tensor in weights.items() if tensor is not None}
    return write_checkpoint(Path("model"), MODELS["llama"] | changes, kept)


def test_a_stored_bias_counts_only_if_the_config_has_biases():
    expected = logits_digest(folder("llama"), TOKENS)
    bias = {"model.layers.0.self_attn.v_proj.bias": np.ones(32, np.float32)}
    assert logits_digest(with_tensors(bias, attention_bias=True), TOKENS) != expected
    assert logits_digest(with_tensors(bias), TOKENS) == expected
    assert "were not used" in lockstep("info", "-m", "model").stderr


def test_only_a_tensor_that_is_known_to_be_harmless_is_left_out():
    expected = logits_digest(folder("llama"), TOKENS)
    ones = np.ones(8, np.float32)
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": ones}
    assert logits_digest(with_tensors(buffer), TOKENS) == expected
    scale = {"model.layers.0.self_attn.q_proj.weight_scale": ones}
    assert "weight_scale has no place" in complaint("info", "-m", with_tensors(scale))


def test_a_folder_that_holds_two_models_is_refused():
    norm = random_weights(MODELS["llama"])["model.norm.weight"]
    assert "stored twice" in complaint("info", "-m", with_tensors({"norm.weight": 3 * norm}))
    Path(folder("llama"), "adapter_config.json").write_text("{}")
    assert "merge it" in complaint("info", "-m", "model")


def test_a_folder_that_only_looks_like_its_model_type_is_refused():
    encoder = folder("lfm2", architectures=["Lfm2BidirectionalModel"])
    assert "a causal decoder" in complaint("info", "-m", encoder)
    torn = folder("lfm2", tie_embedding=False, tie_word_embeddings=True)
    assert "tie_word_embeddings" in complaint("info", "-m", torn)
    Path(folder("qwen35"), "hadamard_packing.json").write_text("{}")
    assert "rotation folded in" in complaint("info", "-m", "model")


def test_a_decay_rate_that_overflows_is_refused():
    weights = random_weights(MODELS["qwen35"])
    weights["model.layers.0.linear_attn.A_log"][0] = 100
    model = write_checkpoint(Path("model"), MODELS["qwen35"], weights)
    assert "exponential overflows" in complaint("convert", "-m", model, "-o", "never.gguf")


def test_a_tied_model_may_store_only_its_head():
    embedding = random_weights(MODELS["llama"])["model.embed_tokens.weight"]
    expected = logits_digest(
        with_tensors({"lm_head.weight": None}, tie_word_embeddings=True), TOKENS
    )
    head = {"lm_head.weight": embedding, "model.embed_tokens.weight": None}
    assert logits_digest(with_tensors(head, tie_word_embeddings=True), TOKENS) == expected


def test_a_stored_head_counts_though_the_config_ties_it():
    expected = logits_digest(folder("llama", tie_word_embeddings=False), TOKENS)
    assert "lm_head.weight" in random_weights(MODELS["llama"])
    assert logits_digest(folder("llama", tie_word_embeddings=True), TOKENS) == expected


def test_convert_keeps_the_name_of_a_mixture_of_types():
    def label(*flags):
        lockstep("convert", "-m", "mixed.gguf", *flags, "-o", "out.gguf")
        return gguf.GGUFReader("out.gguf").fields["general.file_type"].contents()

    write_llama("mixed.gguf", TENSORS, lambda writer: writer.add_file_type(15))
    assert (label(), label("--type", "f16")) == (15, 1)


def test_experts_on_the_host_change_no_bit_and_show_in_the_plan():
    name, tokens = "synth:tiny-mixtral", random_tokens(40)
    expected = logits_digest(name, tokens)
    assert logits_digest(name, tokens, "-dev", "cpu/cpu", "-ncmoe", 1, "-b", 3) == expected
    words = ["bench", "-m", name, "-p", 8, "-n", 0, "-r", 1, "-dev", "cpu", "--n-cpu-moe"]
    assert [lockstep_json(*words, n)["plan"]["transfers"] for n in (0, 1, 99)] == [2, 5, 8]


def test_explain_names_the_experts_when_only_they_are_the_librarys():
    words = ["-m", "synth:tiny-mixtral", "--tokens", ",".join(map(str, range(40)))]
    found = explain(*words, "--a", "batch=40", "--b", "batch=40,place=expert_down@1:blas")
    assert found["verdict"] == "rounding"
    assert (found["first"]["node"], found["first"]["op"]) == ("blk.1.expert_down", "expert_matmul")


def test_token_ids_generate_without_a_tokenizer():
    words = ("generate", "-m", model({}), "--tokens", "1,2", "-n", 3)
    printed = lockstep_json(*words)
    assert printed.keys() == {"tokens"}
    assert printed["tokens"][0] == logits("model.gguf", [1, 2])[-1].argmax()
    assert lockstep(*words).stdout.strip() == ",".join(map(str, printed["tokens"]))


def test_ministral_runs_as_far_as_all_its_layers_see_the_same_keys():
    window = MODELS["mistral"]["sliding_window"]
    tokens = random_tokens(window + 9, MODELS["mistral"]["vocab_size"])
    with_window = logits_digest(folder("mistral"), tokens)
    without = logits_digest(folder("mistral", sliding_window=None), tokens)
    within = logits_digest(folder("mistral"), tokens[:window])

    def ministral(*kinds):
        types = [f"{kind}_attention" for kind in kinds]
        return folder("mistral", model_type="ministral", layer_types=types)

    assert logits_digest(ministral("sliding", "sliding"), tokens) == with_window != without
    assert logits_digest(ministral("full", "full"), tokens) == without
    mixed = ministral("full", "sliding")
    assert logits_digest(mixed, tokens[:window]) == within
    assert "context" in complaint("logits", "-m", mixed, "--tokens", ",".join(map(str, tokens)))


def test_fused_queries_keys_and_values_are_the_same_model():
    random = np.random.default_rng(1)
    apart, fused = dict(TENSORS), dict(TENSORS)
    for layer in range(LAYERS):
        names = [f"blk.{layer}.attn_{part}" for part in "qkv"]
        for name, rows in zip(names, (WIDTH, WIDTH // 3, WIDTH // 3), strict=True):
            apart[f"{name}.weight"] = fused.pop(f"{name}.weight")[:rows]
            apart[f"{name}.bias"] = random.normal(size=rows).astype(np.float32)
        for kind in ("weight", "bias"):
            parts = [apart[f"{name}.{kind}"] for name in names]
            fused[f"blk.{layer}.attn_qkv.{kind}"] = np.concatenate(parts)
    keys = {"attention.head_count_kv": 1}
    assert digest(keys, fused) == digest(keys, apart)


def test_a_ramp_that_is_not_truncated_is_followed_however_it_is_spelt():
    def digest(name, **scaling):
        config = MODELS["llama"] | {"rope_scaling": {"type": "yarn", "factor": 4} | scaling}
        return logits_digest(write_checkpoint(Path(name), config), [1, 2, 3])

    assert digest("null", truncate=None) == digest("false", truncate=False) != digest("usual")
