"""The steps that run under compute-sanitizer."""

import itertools
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gpu_evidence.program import Json, Program, expect
from gpu_evidence.suites import PRODUCTS

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")

# Only products and attention choose a kernel by the count of tokens. Of 131, these leave over 15,
# 3 and 1, so each of their kernels runs.
BATCHES = ("58", "64", "130")
FRESH = ("--reuse", "off")
TOKENS = ",".join(map(str, range(131)))


def _clean(program: Program, tool: str, name: str, words: list[str]) -> Json:
    log = program.out / f"{tool}-{name}.txt"
    under = ["compute-sanitizer", "--tool", tool, "--target-processes", "all"]
    under += ["--error-exitcode", "9", "--log-file", str(log)]
    answer = program.ask(f"{tool}-{name}", words, under)
    verdict = log.read_text()
    clean = "SUMMARY: 0 errors" in verdict or "SUMMARY: 0 hazards" in verdict
    expect(clean, f"{tool} is not clean; see {log}")
    return answer


def _with_each_tool(count_clean: Callable[[str], int]) -> dict[str, int]:
    expect(shutil.which("compute-sanitizer") is not None, "compute-sanitizer is not on the path")
    with ThreadPoolExecutor() as pool:
        return dict(zip(TOOLS, pool.map(count_clean, TOOLS), strict=True))


def ops(program: Program) -> Json:
    """The four tools find nothing in the suites `ops` and `backward`."""

    def count_clean(tool: str) -> int:
        passed = 0
        cut = [*PRODUCTS, "--batch", ",".join(BATCHES)]
        for name, words in (("whole", ["--batch", "all"]), ("cut", cut)):
            run = ["run", "ops", "backward", "--backend", "cuda", "--require", "cuda", *words]
            # The oracle check of gradients copies whole pages of a cache, with their dead cells.
            summary = _clean(program, tool, name, [*run, "--poison", "on"])["summary"]
            expect(summary["skipped"] == 0, f"{tool} skipped some results")
            passed += summary["passed"]
        return passed

    return {"clean_results": _with_each_tool(count_clean)}


def few(program: Program) -> Json:
    """Nor in a tiny model for each kind of product and attention, at two batch sizes."""
    subjects = (
        ("synth:tiny-qwen3moe", "q4_k"),
        ("synth:tiny-qwen3", "q16"),
        ("synth:tiny", "f16"),
        ("synth:tiny-gpt-oss", "mxfp4"),
        ("synth:tiny-deepseek3", "q8_0"),
        ("synth:tiny-qwen35moe", "q4_0"),
    )

    def count_clean(tool: str) -> int:
        runs = list(itertools.product(subjects, BATCHES[::2]))
        for (model, weights), batch in runs:
            words = ["logits", "-m", model, "--type", weights, "--tokens", TOKENS, "-b", batch]
            _clean(program, tool, f"few-{weights}-{batch}", [*words, "--backend", "cuda", *FRESH])
        return len(runs)

    return {"clean_runs": _with_each_tool(count_clean)}


def models(program: Program) -> Json:
    """Nor in models. Op cases poison their memory, which initcheck takes for a write; here nothing
    is poisoned or reused, so it would see a read of a dead cache cell or of unwritten scratch."""
    subjects = (
        ("synth:tiny", "q4_0"),
        ("synth:tiny", "f16"),
        ("synth:tiny-gpt2", "q8_0"),
        ("synth:tiny-mistral", "q5_1"),
        ("synth:tiny-qwen3moe", "q4_k"),
    )

    def count_clean(tool: str) -> int:
        # What cuBLAS does with its own memory and barriers is not ours to check.
        backends = ("cuda", "cublas") if tool == "memcheck" else ("cuda",)
        runs = list(itertools.product(subjects, BATCHES, backends))
        for (model, weights), batch, backend in runs:
            # A trace runs the kernels that compute digests too.
            trace = program.out / f"{tool}.safetensors"
            words = ["trace", "-m", model, "--type", weights, "--tokens", TOKENS, "-b", batch]
            words += ["--backend", backend, *FRESH, "-o", str(trace)]
            # One run is split by rows, for the copies of parts.
            if batch == BATCHES[-1] and weights == "f16":
                words += ["--devices", "cuda:0/cuda:0", "--split-mode", "row"]
            _clean(program, tool, f"{backend}-{weights}-{batch}", words)
        words = ["gradients", "-m", "synth:tiny", "--type", "f32", "--tokens", TOKENS]
        _clean(program, tool, "gradients", [*words, "--backend", "cuda", *FRESH])
        return len(runs) + 1

    return {"clean_runs": _with_each_tool(count_clean)}
