"""Usage: seeds.py FOLDER. Fills a subfolder for each parser of ci/fuzz/parsers.cpp."""

import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
import vocabularies
from program import ROOT, lockstep

SETUPS = [
    "backend=blas,batch=8,threads=2,isa=avx2,dequant-cache=64M,blas-core=haswell",
    "place=matmul:cpu/attention@0-3:blas,fusion=off,precision=tf32,n-cpu-moe=1",
    "devices=cpu/cpu,tensor-split=3/1,split-mode=row,main-gpu=1,gpu-layers=2",
    "engine=llama.cpp,flash-attention=on,env.NAME=1,engine.repack=off",
]


def gguf_header(name: str, weights: str, scratch: Path) -> bytes:
    lockstep("convert", "-m", f"synth:{name}", "--type", weights, "-o", scratch)
    return scratch.read_bytes()[: gguf.GGUFReader(scratch).data_offset]


def operands(scratch: Path) -> bytes:
    """Those that `explain` leaves, of a model whose library is compared with the exact kernels."""
    sides = ("--a", "backend=cpu", "--b", "backend=blas", "--repeats", 2)
    lockstep("explain", "-m", "synth:tiny", "-c", 2, *sides, "--out", scratch)
    return (scratch / "operands.safetensors").read_bytes()


def seeds(folder: Path) -> dict[str, list[bytes]]:
    def stored(pattern: str) -> list[bytes]:
        return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]

    models = {"tiny": "q4_0", "tiny-gpt2": "f16", "tiny-yarn": "q8_0", "tiny-qwen3moe": "q4_k"}
    pieces = vocabularies.train_sentencepiece(vocab_size=400, character_coverage=0.98)
    tokenizers = [vocabularies.byte_level(family, "a") for family in vocabularies.PATTERNS]
    tokenizers += [vocabularies.from_sentencepiece(pieces, how) for how in vocabularies.SPACE_RULES]
    tensors = {"w": np.ones((2, 3), "f4"), "h": np.ones(2, "f2"), "i": np.ones(1, "i8")}
    text = "Déjà vu.\r\n🍵"
    return {
        "gguf": [gguf_header(*model, folder / "model.gguf") for model in models.items()],
        "safetensors": [safetensors.numpy.save(tensors, {"a": "b"}), operands(folder / "why")],
        "tokenizer-json": [tokenizer.to_str().encode() for tokenizer in tokenizers],
        "sentencepiece": [pieces],
        "cases": stored("harness/tests/stored/*/cases.json") + stored("cases/[bmq]*.json"),
        "setups": [setup.encode() for setup in SETUPS],
        "traces": stored("harness/tests/stored/*/trace.safetensors"),
        "results": stored("harness/tests/stored/*/results/results.json"),
        "sequences": stored("harness/tests/stored/*/sequence.bin"),
        "texts": [text.encode(encoding) for encoding in ("utf-8-sig", "utf-16")],
    }


if __name__ == "__main__":
    home = Path(sys.argv[1])
    for parser, contents in seeds(home).items():
        (home / "seeds" / parser).mkdir(parents=True)
        for index, content in enumerate(contents):
            (home / "seeds" / parser / str(index)).write_bytes(content)
