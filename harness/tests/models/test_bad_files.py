"""Bad files are refused at once and in little memory, with their name and the cause."""

import json
import resource
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import SIZES, WIDTH, llama_tensors, write_llama
from program import BAD_INPUT, MATMUL, PROGRAM, complaint, lockstep, write_cases

MEMORY_CAP = 2 << 30
LOGITS = ("logits", "--tokens", "1,2", "-t", "1", "-m")


def refusal(*words):
    """The second that it may take is one of the processor's, which a busy machine leaves alone."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))

    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == BAD_INPUT, done.stderr
    return done.stderr


def model(path="model.gguf", change=None, **options):
    tensors = llama_tensors(50)
    if change:
        change(tensors)
    return Path(write_llama(path, tensors, **options))


def patched(key, skip, value):
    """Writes over the bytes that come `skip` after a name in the header."""
    content = bytearray(model().read_bytes())
    start = content.index(key) + len(key) + skip
    content[start : start + len(value)] = value
    return content


def with_weight(value):
    return model(
        change=lambda tensors: np.put(tensors["blk.1.ffn_up.weight"], 7 * WIDTH + 5, value)
    )


MODELS = {
    "an unfinished download": lambda: model().read_bytes()[:-1000],
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML": lambda: b"<!DOCTYPE html>\n<title>404</title>",
    "sizes call for": lambda: model(sizes=SIZES | {"llama.feed_forward_length": 81}).read_bytes(),
    "past the 1 layers": lambda: model(sizes=SIZES | {"llama.block_count": 1}).read_bytes(),
    "blk.10.ffn_up.weight lies past": lambda: model(
        change=lambda tensors: tensors.update({"blk.10.ffn_up.weight": np.ones(4, np.float32)})
    ).read_bytes(),
    "overlap": lambda: patched(b"output_norm.weight", 16, struct.pack("<Q", 0)),
    "tensors": lambda: patched(b"GGUF", 4, struct.pack("<Q", 1 << 40)),
    "blk.1.ffn_up.weight, row 7": lambda: with_weight(np.nan).read_bytes(),
    "row 7: a weight is NaN or infinite": lambda: with_weight(-np.inf).read_bytes(),
}


@pytest.mark.parametrize("cause", MODELS)
def test_a_bad_model_is_named_with_the_cause(cause):
    Path("bad.gguf").write_bytes(MODELS[cause]())
    line = refusal(*LOGITS, "bad.gguf")
    assert line.startswith("error: bad.gguf: ")
    assert cause in line


def test_a_repeated_key_is_named_with_its_place():
    Path("cases.json").write_text('{"cases": [{}, {"setups": {"batch": 1, "batch": 2}}]}')
    assert 'key "batch" appears twice in cases[1].setups' in refusal("run", "cases.json")


def test_a_missing_shard_is_named():
    model(split_max_tensors=8)
    Path("model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf" in refusal(*LOGITS, "model-00001-of-00003.gguf")


# Where a block keeps a scale, from its start.
@pytest.mark.parametrize(
    ("weights", "scale"),
    [("f16", 0), ("bf16", 0), ("q8_0", 0), ("q4_1", 2), ("q2_k", 82), ("q4_k", 2), ("q6_k", 208)],
)
def test_a_scale_that_is_no_number_is_named_by_its_row(weights, scale):
    lockstep("convert", "-m", "synth:tiny-qwen3", "--type", weights, "-o", "model.gguf")
    tensors = gguf.GGUFReader("model.gguf", "r+").tensors
    (tensor,) = [each for each in tensors if each.name == "blk.1.attn_output.weight"]
    block = gguf.GGML_QUANT_SIZES[tensor.tensor_type][1]
    tensor.data.view(np.uint8)[200, block + scale : block + scale + 2] = 0xFF
    tensor.data.flush()
    assert "model.gguf: tensor blk.1.attn_output.weight, row 200" in refusal(*LOGITS, "model.gguf")
    assert "row 200" in complaint("sweep", "-m", "model.gguf", "-c", 8, "--chunks", 1, "-b", 8)


def test_a_weight_that_a_type_cannot_hold_is_named():
    with_weight(1e5)
    lockstep(*LOGITS, "model.gguf")
    assert "row 7: a weight is too large for f16" in refusal(*LOGITS, "model.gguf", "--type", "f16")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("logits", "--tokens", "515"), "--tokens: token 515 is outside"),
        (("perplexity", "-f", "short.txt", "-c", "512"), "short.txt"),
        (("logits", "-f", "long.txt"), "long.txt: a sequence of"),
        (("logits", "-f", "huge"), "huge: the file has 5.0 GiB"),
        (("logits", "-f", "/dev/zero"), "/dev/zero: it goes on past the limit"),
    ],
)
def test_bad_input_is_named_with_the_cause(words, cause):
    Path("short.txt").write_text("Too short.")
    Path("long.txt").write_text("1" * 3000)
    with Path("huge").open("wb") as file:
        file.truncate(5 << 30)
    assert cause in refusal(*words, "-m", "synth:tiny")


@pytest.mark.parametrize("command", [("run",), ("merge", "--out", "out")])
def test_a_huge_file_in_place_of_json_is_not_read(command):
    with Path("model.gguf").open("wb") as file:
        file.truncate(5 << 30)
    assert "model.gguf: the file has 5.0 GiB" in refusal(*command, "model.gguf")


def test_case_files_have_limits_too():
    for depth in range(70):
        Path(f"{depth}.json").write_text(json.dumps({"format": 1, "include": f"{depth + 1}.json"}))
    assert "65.json: includes are nested deeper than the limit of 64" in refusal("run", "0.json")
    many = [MATMUL | {"name": str(index), "tokens": list(range(1, 10_001))} for index in range(11)]
    assert "cases[10]: there are more cases" in complaint("run", write_cases(*many))
