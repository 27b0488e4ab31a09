"""The newer families in llama.cpp: its converter's files, and the layer check on its results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from llama_adapter import LLAMA, flags_of, needs_adapter
from program import CHECK_FAILED, lockstep, lockstep_json, random_tokens, results_of, token_list

from outside.checkpoint import write_checkpoint
from outside.models import BERT, MODELS, VOCABULARY

CLASSES = {
    "bert": "BertModel",
    "deepseek_v2": "DeepseekV2ForCausalLM",
    "deepseek_v3": "DeepseekV3ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
    "gemma4_text": "Gemma4ForCausalLM",
    "gpt_oss": "GptOssForCausalLM",
    "lfm2": "Lfm2ForCausalLM",
    "lfm2_moe": "Lfm2MoeForCausalLM",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
    "qwen3_5_moe_text": "Qwen3_5MoeForCausalLM",
}
HYBRIDS = ["lfm2", "lfm2moe", "qwen35", "qwen35moe"]
FAMILIES = {
    name: MODELS[name] for name in ("deepseek2", "deepseek3", "gemma3", "gemma4", "gemma4-moe")
}
FAMILIES |= {"bert": BERT, "gpt-oss": MODELS["gpt-oss"]}
FAMILIES |= {name: MODELS[name] for name in HYBRIDS}
# llama.cpp cuts YaRN's ramp to whole pairs, whatever the file says.
TRUNCATED = MODELS["gpt-oss"] | {
    "rope_scaling": MODELS["gpt-oss"]["rope_scaling"] | {"truncate": True}
}
TOKENS = ("--tokens", token_list(random_tokens(100, VOCABULARY)))

# The converter knows a vocabulary by a hash of its tokens, and these models have none.
# They have no draft layers either.
CONVERT = """
import runpy, sys
from conversion import get_model_class
model = get_model_class(sys.argv.pop(1))
def set_vocab(self):
    self.gguf_writer.add_tokenizer_model("none")
    self.gguf_writer.add_vocab_size(self.hparams["vocab_size"])
    self.gguf_writer.add_token_type_count(2)
model.set_vocab = set_vocab
model.no_mtp = model.no_mtp or model.__name__.startswith("Qwen3_5")
runpy.run_module("convert_hf_to_gguf", run_name="__main__")
"""


def their_conversion(config, source, *flags):
    pytest.importorskip("torch")
    name = CLASSES[config["model_type"]]
    folder = write_checkpoint(Path("model"), config | {"architectures": [name]})
    # Gemma's tables are cut to the tokens that this file lists.
    listed = {"model": {"vocab": {str(token): token for token in range(VOCABULARY)}}}
    (folder / "tokenizer.json").write_text(json.dumps(listed | {"added_tokens": []}))
    words = [
        sys.executable,
        "-c",
        CONVERT,
        name,
        folder,
        "--outtype",
        "f32",
        "--outfile",
        "theirs.gguf",
        *flags,
    ]
    paths = os.pathsep.join(map(str, (source, source / "gguf-py")))
    done = subprocess.run(
        words, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder, "theirs.gguf"


def checks_of(report):
    return [{check["name"] for check in result["checks"]} for result in report["results"]]


@needs_adapter
@pytest.mark.parametrize("name", FAMILIES)
def test_their_conversion_has_the_folders_digest_and_passes_the_layer_check(
    name, llama_vocabularies
):
    config = TRUNCATED if name == "gpt-oss" else FAMILIES[name]
    folder, file = their_conversion(config, llama_vocabularies.parent)
    command = "embed" if name == "bert" else "logits"
    ours, theirs = (
        lockstep_json(command, "-m", model, *TOKENS)["digest"] for model in (folder, file)
    )
    assert ours == theirs
    if name == "qwen35":  # The converter joins matrices that the packaged build needs apart.
        assert b"attn_qkv_gate" in Path(file).read_bytes()
        lockstep("convert", "-m", file, "-o", "apart.gguf")
        file = "apart.gguf"
    chunks = ("-c", 25 if name == "bert" else 100)
    report = lockstep_json("sweep", "-m", file, *TOKENS, *chunks, *flags_of(LLAMA), "-b", "4,100")
    assert all("layer" in checks for checks in checks_of(report))


@needs_adapter
def test_an_encoder_with_fused_queries_keys_and_values_is_the_same_model(llama_vocabularies):
    folder, file = their_conversion(FAMILIES["bert"], llama_vocabularies.parent, "--fuse-qkv")
    assert b"attn_qkv" in Path(file).read_bytes()
    ours, theirs = (lockstep_json("embed", "-m", m, *TOKENS)["digest"] for m in (folder, file))
    assert ours == theirs


@needs_adapter
def test_the_ramp_that_llama_cpp_truncates_is_announced_and_found():
    folder = write_checkpoint(Path("model"), MODELS["gpt-oss"])
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    for model in (folder, "model.gguf"):
        words = ("sweep", "-m", model, *TOKENS, *flags_of(LLAMA), "-b", 100)
        assert "rounds the ends of YaRN's ramp" in lockstep(*words, status=CHECK_FAILED).stderr


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("deepseek3", {"rope_scaling": {"type": "yarn", "factor": 40}}, "its rotated part"),
        ("gemma4", {"num_kv_shared_layers": 1}, "whatever their kind"),
    ],
)
def test_what_llama_cpp_computes_otherwise_is_announced(name, change, words):
    folder = write_checkpoint(Path("model"), MODELS[name] | change)
    assert words in lockstep("convert", "-m", folder, "-o", "model.gguf").stderr


SYNTHETIC = ["bert", "deepseek2", "deepseek3", "gemma4", "gemma4-moe", "gpt-oss"]


@needs_adapter
@pytest.mark.parametrize("name", SYNTHETIC + HYBRIDS)
def test_our_conversion_passes_with_and_without_flash_attention(name):
    words = ("-m", f"synth:tiny-{name}", "--type", "q8_0", "-c", 80, "--chunks", 2, "-b", "4,160")
    report = lockstep_json("sweep", *words, *flags_of(LLAMA), "--flash-attention", "on,off")
    assert all("layer" in checks for checks in checks_of(report))


@needs_adapter
@pytest.mark.parametrize("name", SYNTHETIC)
def test_a_fault_in_attention_is_found_there(name, faults):
    words = (
        "-m",
        f"synth:tiny-{name}",
        "-c",
        40,
        "--chunks",
        1,
        "-b",
        40,
        "--flash-attention",
        "on",
    )
    report = lockstep_json("sweep", *words, *flags_of(LLAMA | faults("heads")), status=CHECK_FAILED)
    assert results_of(report, status="failed")[0]["reason"].startswith("bound: __fattn__-0:")
