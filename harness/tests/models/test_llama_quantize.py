"""Files made by llama-quantize. `pytest -s` prints the figures.

$LOCKSTEP_QUANTISED names a folder that keeps them, to test a machine that lacks llama.cpp.
"""

import os
from collections import Counter
from pathlib import Path

import gguf
import pytest
from llama_cpp_tools import llama, llama_perplexity
from program import REAL_MODELS, ROOT, lockstep, lockstep_json, logits_digest, random_tokens

pytestmark = pytest.mark.slow

TYPES = ["Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "Q6_K", "Q2_K", "Q3_K_M", "IQ4_NL", "IQ4_XS"]
SOURCES = {name: f"hf:{model}" for name, model in REAL_MODELS.items()}
SOURCES |= {name: f"synth:{name}" for name in ("tiny-qwen3moe", "tiny-mixtral")}
# The rows of the first two are whole blocks of 256. Those of the others get a mixture of types.
FILES = [(name, kind) for name in ("gpt2", "tiny-qwen3moe") for kind in TYPES]
FILES += [("smollm2", "Q4_K_M"), ("tiny-mixtral", "Q4_K_M")]
TOKENS = random_tokens(21)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.fixture(scope="module", params=FILES, ids="-".join)
def file(request, scratch):
    name, kind = request.param
    path = Path(os.environ.get("LOCKSTEP_QUANTISED", scratch), f"{name}-{kind}.gguf")
    if not path.exists():
        source = scratch / f"{name}.gguf"
        if not source.exists():
            llama("perplexity", "--version")  # Skips before any download.
            lockstep("convert", "-m", SOURCES[name], "--type", "f16", "-o", source)
        llama("quantize", source, path, kind)
    return path


def test_every_batch_and_instruction_set_gives_the_same_bits(file, info):
    types = Counter(tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors)
    print(f"\n{file.name}: {dict(types)}", end="")
    assert file.name.startswith("tiny-mixtral") or any(kind in file.name for kind in types)
    setups = [("--isa", isa) for isa in info["isas"]] + [("-b", 1), ("-b", 5, "-t", 3)]
    assert len({logits_digest(file, TOKENS, *setup) for setup in setups}) == 1


def test_cuda_gives_the_bits_of_cpu(file, info):
    (cuda,) = [backend for backend in info["backends"] if backend["name"] == "cuda"]
    if not cuda["available"]:
        pytest.skip(cuda["reason"])
    tokens = random_tokens(150)
    expected = logits_digest(file, tokens)
    for batch in (1, 5, 16, 512):
        assert logits_digest(file, tokens, "--backend", "cuda", "-b", batch) == expected, batch


def test_perplexity_is_near_that_of_llama_cpp(file):
    """With BLAS neither side rounds activations. The gap of `cpu` is what rounding them costs."""
    if "BLAS" not in llama("perplexity", "--list-devices"):
        pytest.skip("this llama.cpp was built without BLAS")
    flags = ("-m", file, "-f", ROOT / "cases" / "default.txt", "--chunks", 2)
    theirs, _ = llama_perplexity(*flags, "--no-repack", context=256)
    # Rounding the input of GPT-2's output matrix alone costs several percent, in llama.cpp too.
    spared = ("--place", "logits:blas") if file.name.startswith("gpt2") else ()
    blas, cpu = (
        lockstep_json("perplexity", *flags, "-c", 256, *setup)["ppl"]
        for setup in (("--backend", "blas"), ("--backend", "cpu", *spared))
    )
    print(
        f"\n{file.name}: llama.cpp {theirs:.4f}, blas {blas:.4f} ({blas / theirs - 1:+.3%}), "
        f"cpu {cpu:.4f} ({cpu / theirs - 1:+.3%})",
        end="",
    )
    # llama.cpp never gives BLAS the product of an expert.
    assert blas == pytest.approx(theirs, rel=1e-2 if file.name.startswith("tiny") else 5e-4)
    assert cpu == pytest.approx(theirs, rel=2e-2)
