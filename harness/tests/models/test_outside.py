"""Logits against the goldens from `transformers`. `pytest -s` prints the errors."""

import json
from pathlib import Path

import numpy as np
import pytest
from program import complaint, lockstep, logits

from outside.checkpoint import digest_of, random_weights, write_checkpoint
from outside.golden import FOLDER, TOLERANCE, read_golden, read_tokens
from outside.models import MODELS, POSITIONS, WINDOW

TOKENS = read_tokens()


def rebuilt(name, **changes):
    """The golden's checkpoint. `changes` reach its config.json, and leave its weights alone."""
    golden = read_golden(name)
    weights = random_weights(golden.config)
    assert digest_of(weights) == golden.weights
    return write_checkpoint(Path("model"), golden.config | changes, weights)


def errors(name, model, *flags):
    return read_golden(name).errors(logits(model, TOKENS, "--kv-type", "f32", *flags))


def test_every_model_has_a_golden_and_every_model_type_a_model():
    assert {path.stem for path in FOLDER.iterdir()} == {"tokens", *MODELS}
    for name, config in MODELS.items():
        assert (read_golden(name).config, read_golden(name).positions) == (config, list(POSITIONS))
    refusal = complaint("logits", "-m", rebuilt("llama", model_type="other"), "--tokens", 1)
    known = refusal.partition("known: ")[2].partition(")")[0].split(", ")
    # Some wrap another, or are its other name; test_embeddings.py has BERT.
    wrappers = {"gemma3", "gemma4", "kimi_k2", "kimi_k25", "lfm2_vl", "qwen3_5", "qwen3_5_moe"}
    assert set(known) - {"bert", *wrappers} == {config["model_type"] for config in MODELS.values()}


@pytest.mark.parametrize("backend", ["cpu", "blas", "cuda", "cublas"])
@pytest.mark.parametrize("name", MODELS)
def test_logits_are_those_of_the_golden(name, backend, info):
    (state,) = [one for one in info["backends"] if one["name"] == backend]
    if not state["available"]:
        pytest.skip(state["reason"])
    folder = rebuilt(name)
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    worst = np.max([errors(name, model, "--backend", backend) for model in (folder, "model.gguf")])
    print(f"\n{name} on {backend}: worst error {worst:.1e}", end="")
    assert worst < TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_the_golden_is_what_transformers_gives_today(name):
    float64 = pytest.importorskip("outside.float64")
    # The file keeps eight decimals.
    assert read_golden(name).errors(float64.reference_logits(rebuilt(name), TOKENS)).max() < 1e-8


@pytest.mark.parametrize(
    ("name", "stacks_experts"),
    [
        *((name, False) for name in MODELS),
        ("mixtral", True),
        ("qwen3moe", True),
        ("deepseek3", True),
        ("qwen35moe", True),
        ("lfm2moe", True),
    ],
)
def test_a_checkpoint_saved_by_transformers_in_shards_agrees(name, stacks_experts):
    """It spells config.json in the newer way, and can store a layer's experts in two tensors."""
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(rebuilt(name))
    model.save_pretrained("saved", max_shard_size="100KB", save_original_format=not stacks_experts)
    files = json.loads(Path("saved/model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(files.values())) > 2
    is_stacked = stacks_experts or name in {"gemma4-moe", "gpt-oss"}
    assert any(tensor.endswith("experts.gate_up_proj") for tensor in files) == is_stacked
    assert errors(name, "saved").max() < TOLERANCE
    assert lockstep("logits", "-m", "saved", "--tokens", 1).stderr == ""


@pytest.mark.parametrize("original_format", [True, False])
def test_the_text_half_of_a_multimodal_model_agrees(original_format):
    transformers = pytest.importorskip("transformers")
    text = transformers.AutoModelForCausalLM.from_pretrained(rebuilt("gemma3"))
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(
        text_config=text.config, vision_config=vision, mm_tokens_per_image=4
    )
    both = transformers.Gemma3ForConditionalGeneration(config)
    both.model.language_model.load_state_dict(text.model.state_dict())
    both.save_pretrained("saved", save_original_format=original_format)
    assert errors("gemma3", "saved").max() < TOLERANCE
    assert lockstep("logits", "-m", "saved", "--tokens", 1).stderr == ""


def test_so_does_that_of_gemma_4():
    transformers = pytest.importorskip("transformers")
    text = transformers.AutoModelForCausalLM.from_pretrained(rebuilt("gemma4"))
    tower = {"hidden_size": 16, "num_attention_heads": 1, "num_hidden_layers": 1}
    vision = tower | {"intermediate_size": 16, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.Gemma4Config(
        text_config=text.config, vision_config=vision, audio_config=tower
    )
    both = transformers.Gemma4ForConditionalGeneration(config)
    both.model.language_model.load_state_dict(text.model.state_dict())
    both.save_pretrained("saved")
    assert errors("gemma4", "saved").max() < TOLERANCE
    assert lockstep("logits", "-m", "saved", "--tokens", 1).stderr == ""


@pytest.mark.parametrize(
    ("name", "family"), [("qwen35", "Qwen3_5"), ("qwen35moe", "Qwen3_5Moe"), ("lfm2", "Lfm2Vl")]
)
def test_so_do_those_of_the_hybrids(name, family):
    transformers = pytest.importorskip("transformers")
    text = transformers.AutoModelForCausalLM.from_pretrained(rebuilt(name))
    vision = {"hidden_size": 16, "intermediate_size": 16}
    vision |= (
        {"num_hidden_layers": 1, "num_attention_heads": 1}
        if name == "lfm2"
        else {"depth": 1, "num_heads": 1, "out_hidden_size": 64}
    )
    config = getattr(transformers, f"{family}Config")(
        text_config=text.config.to_dict(), vision_config=vision
    )
    both = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    both.model.language_model.load_state_dict(text.model.state_dict())
    both.lm_head.load_state_dict(text.lm_head.state_dict())
    both.save_pretrained("saved")
    assert errors(name, "saved").max() < TOLERANCE
    assert lockstep("logits", "-m", "saved", "--tokens", 1).stderr == ""


def test_kimi_is_deepseek_v3_and_a_layer_for_drafts_is_left_out():
    config = MODELS["deepseek3"]
    weights = random_weights(config | {"num_hidden_layers": config["num_hidden_layers"] + 1})
    config = config | {"model_type": "kimi_k2", "num_nextn_predict_layers": 1}
    assert errors("deepseek3", write_checkpoint(Path("k2"), config, weights)).max() < TOLERANCE
    nested = {f"language_model.{name}": values for name, values in weights.items()}
    nested["vision_tower.patch.weight"] = np.ones((2, 2), np.float32)
    both = write_checkpoint(Path("k25"), {"model_type": "kimi_k25", "text_config": config}, nested)
    assert errors("deepseek3", both).max() < TOLERANCE


def test_mxfp4_experts_are_those_that_transformers_unpacks():
    float64 = pytest.importorskip("outside.float64")
    torch = pytest.importorskip("torch")
    unpack = pytest.importorskip("transformers.integrations.mxfp4").convert_moe_packed_tensors
    config = MODELS["gpt-oss"]
    plain, packed = random_weights(config), random_weights(config)
    random = np.random.default_rng(0)
    for name in [name for name in plain if name.endswith("_proj")]:
        experts, inputs, outputs = packed.pop(name).shape
        codes = random.integers(256, size=(experts, outputs, inputs // 32, 16), dtype=np.uint8)
        scales = random.integers(121, 125, size=codes.shape[:-1], dtype=np.uint8)
        packed |= {f"{name}_blocks": codes, f"{name}_scales": scales}
        plain[name] = unpack(torch.tensor(codes), torch.tensor(scales), dtype=torch.float32).numpy()
    folder = write_checkpoint(
        Path("packed"), config | {"quantization_config": {"quant_method": "mxfp4"}}, packed
    )
    assert "mxfp4" in lockstep("info", "-m", folder).stdout
    expected = float64.reference_logits(write_checkpoint(Path("plain"), config, plain), TOKENS[:80])
    found = logits(folder, TOKENS[:80], "--type", "f32", "--kv-type", "f32")
    assert np.linalg.norm(found - expected) < TOLERANCE * np.linalg.norm(expected)


def scaling(name, **changes):
    return name, {"rope_scaling": MODELS[name]["rope_scaling"] | changes}


FAULTS = {
    "no Llama 3 factors": ("llama3", {"rope_scaling": None}),
    "no linear scaling": ("llama-linear", {"rope_scaling": None}),
    "no YaRN": ("qwen3-yarn", {"rope_scaling": None}),
    "other Llama 3 factors": scaling("llama3", high_freq_factor=4.1),
    "linear for YaRN": scaling("llama-yarn", rope_type="linear"),
    "YaRN without its magnitude": scaling("llama-yarn", attention_factor=1.0),
    "YaRN's default magnitude": scaling("llama-yarn-tuned", attention_factor=None),
    "YaRN's default beta_fast": scaling("llama-yarn-tuned", beta_fast=None),
    "YaRN's default beta_slow": scaling("llama-yarn-tuned", beta_slow=None),
    "a base off by a hundredth": ("qwen2", {"rope_theta": 1.01e6}),
    "no scaling of global layers": ("gemma3", {"rope_scaling": None}),
    "another local base": ("gemma3", {"rope_local_base_freq": 10100.0}),
    "another global layer": ("gemma3", {"sliding_window_pattern": 5}),
    "the usual attention scale": ("gemma3-tuned", {"query_pre_attn_scalar": 32}),
    "YaRN's ramp cut to whole pairs": scaling("gpt-oss", truncate=True),
    "the window in the other layers": (
        "gpt-oss",
        {"sliding_window": None, "layer_types": ["full_attention"] * 2},
    ),
    "YaRN's usual magnitude": scaling("deepseek2", mscale=None, mscale_all_dim=None),
    "no groups of experts": ("deepseek3", {"n_group": 1, "topk_group": 1}),
    "no groups in V2": ("deepseek2-groups", {"topk_method": "greedy"}),
    "another scale of the experts": ("deepseek3", {"routed_scaling_factor": 2.4}),
    "no soft cap": ("gemma4", {"final_logit_softcapping": None}),
    "another window": ("gemma4", {"sliding_window": WINDOW + 1}),
    "half of each head rotated": (
        "qwen35",
        {"rope_parameters": MODELS["qwen35"]["rope_parameters"] | {"partial_rotary_factor": 0.5}},
    ),
    "another epsilon in a delta net": ("qwen35-tuned", {"rms_norm_eps": 1e-6}),
    "LFM2's routes normalised": ("lfm2moe-tuned", {"norm_topk_prob": True}),
    "one expert too few": ("mixtral", {"num_experts_per_tok": 1}),
    "routes not normalised": ("qwen3moe", {"norm_topk_prob": False}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_setting_fails(fault):
    name, changes = FAULTS[fault]
    worst = errors(name, rebuilt(name, **changes)).max()
    print(f"\n{fault}: worst error {worst:.1e}", end="")
    assert worst > 100 * TOLERANCE


@pytest.mark.parametrize(
    ("window", "first_wrong"), [(WINDOW - 1, WINDOW - 1), (WINDOW + 1, WINDOW), (None, WINDOW)]
)
def test_a_wrong_window_fails_at_the_first_token_that_can_tell(window, first_wrong):
    found = errors("mistral", rebuilt("mistral", sliding_window=window))
    at = POSITIONS.index(first_wrong)
    print(f"\na window of {window}: error {found[at]:.1e} at position {first_wrong}", end="")
    assert found[:at].max() < TOLERANCE
    assert found[at] > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_the_other_style_of_rope_fails(name):
    """Reordering a head's values leaves its scores alone, but for which of them RoPE pairs."""
    config = MODELS[name]
    width = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    weights = random_weights(config)
    for key, values in weights.items():
        if ".q_" in key or ".k_" in key:
            halves = values.reshape(-1, width // 2, 2, values[0].size).swapaxes(1, 2)
            weights[key] = halves.reshape(values.shape)
    found = errors(name, write_checkpoint(Path("model"), config, weights))
    print(f"\nthe other style in {name}: least error {found[1:].min():.1e}", end="")
    assert found[0] < TOLERANCE
    assert found[1:].min() > 100 * TOLERANCE
