"""Exit 2 for bad input and 3 for what the machine lacks, each with one line that says why."""

import json
import shlex
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    MACHINE_LACKS,
    MATMUL,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    results_of,
    write_cases,
)

from outside.models import MODELS

LOGITS = "logits -m synth:tiny --tokens 1,2"
SWEEP = "sweep -m synth:tiny -c 8 --chunks 1"

# A command, and what its message must name.
BAD_COMMANDS = {
    "": "command",
    "swep": '"sweep"',
    "golden": "command",
    "logits --tokens 1": "--model",
    "logits -m synth:tiny": "--tokens",
    "logits -m missing.gguf --tokens 1": "missing.gguf",
    "logits -m text.txt --tokens 1": "text.txt",
    "logits -m empty --tokens 1": "empty",
    "logits -m folder --tokens 1": "config.json",
    "logits -m synth:huge --tokens 1": "huge",
    "logits -m hf:gpt2 --tokens 1": "hf:gpt2",
    "logits -m synth:tiny --tokens 1,x": "--tokens",
    "logits -m synth:tiny --tokens 1,,2": "--tokens",
    "logits -m synth:tiny --tokens 515": "--tokens",
    "logits -m synth:tiny -f missing.txt": "missing.txt",
    "logits -m synth:tiny -f folder": "folder",
    "logits -m synth:tiny -f empty": "empty",
    "logits -m synth:tiny -p ''": "--prompt",
    "logits -m synth:tiny-gpt2 -f long.txt": "long.txt",
    f"{LOGITS} -p hello": "--prompt",
    f"{LOGITS} --frobnicate": "--frobnicate",
    f"{LOGITS} --type q3": "--type",
    f"{LOGITS} --kv-type q8_0": "--kv-type",
    f"{LOGITS} --backend abacus": "--backend",
    f"{LOGITS} -b 0": "--batch",
    f"{LOGITS} -b 1,2": "--batch",
    f"{LOGITS} -b 99999999999999999999": "--batch",
    f"{LOGITS} -t -1": "--threads",
    f"{LOGITS} -t 'two\nlines'": "--threads",
    f"{LOGITS} --isa mmx": "--isa",
    f"{LOGITS} --reuse maybe": "--reuse",
    f"{LOGITS} --place matmul": "--place",
    f"{LOGITS} --place matmul:abacus": "--place",
    f"{LOGITS} --place matmul@2-1:cpu": "--place",
    f"{LOGITS} --place matmull:cpu": "place",
    f"{LOGITS} --place matmul@3:cpu": "place",
    f"{LOGITS} --backend blas --blas-library missing.so": "missing.so",
    f"{LOGITS} --backend blas --blas-library text.txt": "text.txt",
    f"{LOGITS} --backend blas --blas-library libm.so.6": "cblas_sgemm",
    f"{LOGITS} -o text.txt/logits.npy": "text.txt/logits.npy",
    "perplexity -m synth:tiny -f text.txt -c 512": "text.txt",
    "perplexity -m synth:tiny -c 2": "--ctx-size",
    "perplexity -m synth:tiny -c 4096": "--ctx-size",
    "perplexity -m synth:tiny --chunks 0": "--chunks",
    "generate -m synth:tiny -p hello -n 5000": "--predict",
    "generate -m synth:tiny -f long.txt -c 32": "long.txt: its",
    "generate -m synth:tiny -p ''": "--prompt",
    "generate -m synth:tiny -p hello --temp nan": "--temp",
    "generate -m synth:tiny -p hello --temp 1 --top-p 1.5": "--top-p",
    "generate -m synth:tiny -p hello --temp 1 --top-k -1": "--top-k",
    "generate -m synth:tiny -p hello -c 16 --context-shift --keep 16": "--keep",
    "generate -m synth:tiny --tokens 1,2,3 -c 2 --context-shift": "context of 2",
    "generate -m synth:tiny-gpt2 -p hello --context-shift": "RoPE",
    "convert -m synth:tiny": "--output",
    "convert -m synth:tiny -o text.txt/tiny.gguf": "text.txt/tiny.gguf",
    "bench -m synth:tiny -p hello": "--n-prompt",
    "bench -m synth:tiny -r 0": "--repetitions",
    "info -m missing.gguf": "missing.gguf",
    "info -m Someone/Their-Model": "write hf:Someone/Their-Model",
    "sweep -m missing.gguf": "missing.gguf",
    f"{SWEEP} --bakend cpu": 'did you mean "--backend"?',
    f"{SWEEP} -b 1,eight": "--batch",
    f"{SWEEP} --setup batch": "--setup",
    f"{SWEEP} --setup colour=red": "--setup",
    f"{SWEEP} --backend blas --blas-library missing.so": "missing.so",
    f"{SWEEP} --out text.txt": "--out",
    "run quik": '"quick"',
    "run missing.json": "missing.json",
    "run text.txt": "text.txt",
    "run cases.json --seed x": "--seed",
    "run cases.json --require abacus": "--require",
    "run cases.json --filter nothing -b 0": "--batch",
    "golden update cases.json": "--golden",
    "golden update cases.json --golden text.txt": "text.txt",
    "golden update cases.json --golden goldens --prune --filter product": "--prune",
    "report folder": "results.json",
}


@pytest.mark.parametrize("command", BAD_COMMANDS)
def test_bad_input_is_named(command):
    Path("text.txt").write_text("Too short for a chunk, and not a model.")
    Path("long.txt").write_text("1" * 1025)
    Path("empty").touch()
    Path("folder").mkdir()
    write_cases(MATMUL)
    assert BAD_COMMANDS[command] in complaint(*shlex.split(command))


@pytest.mark.parametrize("length", [3, 30, 5000, -100])
def test_an_unfinished_download_is_named(length):
    model = Path("model.gguf")
    lockstep("convert", "-m", "synth:tiny", "--type", "q4_0", "-o", model)
    model.write_bytes(model.read_bytes()[:length])
    assert "model.gguf" in complaint("logits", "-m", model, "--tokens", "1")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"model_type": "llama"}, "num_hidden_layers"),
        (MODELS["llama"] | {"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ({"model_type": "gpt2", "activation_function": "relu"}, "relu"),
    ],
)
def test_a_model_that_would_give_other_numbers_is_refused(config, cause):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    line = complaint("logits", "-m", "model", "--tokens", "1")
    assert line.startswith("error: model")
    assert cause in line


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([MATMUL, MATMUL | {"tokens": 10}], '"product"'),
        ([{"op": "matmul", "parameters": {"type": "q8_0", "width": 33}}], "33"),
        ([{"op": "attention", "parameters": {"heads": 3, "kv_heads": 2}}], "heads"),
        ([{"model": "missing.gguf"}], "missing.gguf"),
        ([{"model": "synth:tiny", "text": "missing.txt"}], "missing.txt"),
        ([MATMUL | {"backend": "abacus"}], "abacus"),
    ],
)
def test_a_case_that_cannot_be_run_is_named(cases, cause):
    line = complaint("run", write_cases(*cases))
    assert line.startswith("error: cases.json: ")
    assert cause in line


def test_a_refused_command_leaves_an_earlier_output_alone():
    Path("logits.npy").write_text("earlier")
    complaint(*LOGITS.split(), "--place", "matmull:cpu", "-o", "logits.npy")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_a_model_that_cannot_be_downloaded_is_the_machines_lack(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    model = "hf:openai-community/gpt2"
    assert model in complaint("tokenize", "-m", model, "-p", "hello", status=MACHINE_LACKS)


@pytest.mark.usefixtures("without_openblas")
class TestWithoutOpenblas:
    @pytest.mark.parametrize(
        "command",
        [
            f"{LOGITS} --backend blas",
            f"{SWEEP} --backend cpu,blas",
            "run cases.json --require blas",
        ],
    )
    def test_asking_for_blas_is_the_machines_lack(self, command):
        write_cases(MATMUL)
        assert "OpenBLAS" in complaint(*command.split(), status=MACHINE_LACKS)

    def test_info_says_so(self):
        backends = {backend["name"]: backend for backend in lockstep_json("info")["backends"]}
        assert backends["blas"]["built"]
        assert not backends["blas"]["available"]

    def test_a_run_skips_it_with_the_reason(self):
        report = lockstep_json("run", write_cases(MATMUL), "--backend", "cpu,blas")
        assert distinct(results_of(report, backend="cpu"), "status") == {"passed"}
        for result in results_of(report, backend="blas"):
            assert result["status"] == "skipped"
            assert "OpenBLAS" in result["reason"]
        lockstep("run", "cases.json", "--backend", "blas", status=CHECK_FAILED)
