"""The steps that run whole models."""

import shutil
import subprocess
from pathlib import Path

from gpu_evidence.program import Json, Program, expect

BATCHES = (1, 2, 3, 8, 9, 16, 32, 64, 128, 256, 512)
GENERATED = 256
FLOORS = {"pp": 6000, "tg": 200}


def _sweep(program: Program, name: str, model: list[str], backends: str, chunks: int) -> Json:
    words = ["sweep", *model, "-f", str(program.text), "--chunks", str(chunks)]
    words += ["--backend", backends, "-b", ",".join(map(str, BATCHES))]
    report = program.ask(name, [*words, "--out", str(program.out / name)])
    ran = sorted((result["family"], result["setup"]["batch"]) for result in report["results"])
    wanted = sorted((backend, batch) for backend in backends.split(",") for batch in BATCHES)
    expect(ran == wanted and report["summary"]["skipped"] == 0, f"{name} left out some setups")
    return report


def _one_answer(program: Program, name: str, model: list[str], report: Json) -> Json:
    """One digest for every exact setup of a sweep, and one greedy continuation."""
    exact = [result for result in report["results"] if result["family"] in ("cpu", "cuda")]
    digests = {result["digest"] for result in exact}
    expect(len(digests) == 1, f"{name} has {len(digests)} digests")

    words = ["generate", *model, "-p", "The valley was measured three times, and"]
    words += ["-n", str(GENERATED), "--ignore-eos"]
    cpu, cuda = (
        program.ask(f"{name}-{backend}", [*words, "--backend", backend])["tokens"]
        for backend in ("cpu", "cuda")
    )
    expect(len(cpu) == GENERATED and cpu == cuda, f"{name} generates other tokens on the GPU")
    return {
        "setups": len(exact),
        "tokens": exact[0]["input"]["tokens"],
        "digest": digests.pop(),
        "same_greedy_tokens": len(cpu),
    }


def real_model(program: Program) -> Json:
    """A real model has one answer on `cpu` and `cuda`; the libraries' perplexities stand beside."""
    facts: Json = {}
    for weights, backends in (("q8_0", "cpu,cuda,blas,cublas"), ("q4_0", "cpu,cuda")):
        model = ["-m", program.model, "--type", weights]
        report = _sweep(program, f"real-{weights}", model, backends, chunks=2)
        facts[weights] = _one_answer(program, f"real-{weights}", model, report)
        table: dict[str, list[float]] = {}
        facts[weights]["perplexity"] = table
        for result in report["results"]:
            table.setdefault(result["family"], []).append(round(result["perplexity"]["value"], 6))
    return facts | {
        "batches": list(BATCHES),
        "model": Path(program.model).name,
        "text": program.text.name,
    }


def large_model(program: Program) -> Json:
    """So has a model of 7B's shape."""
    facts: Json = {}
    for weights in ("q8_0", "q4_0"):
        model = ["-m", "synth:7b", "--type", weights]
        report = _sweep(program, f"7b-{weights}", model, "cpu,cuda", chunks=1)
        facts[weights] = _one_answer(program, f"7b-{weights}", model, report)
    return facts


def mixed_types(program: Program) -> Json:
    """So has a file of several types, as llama-quantize makes one."""
    file = program.quantised
    if file is None:
        tool = shutil.which("llama-quantize")
        expect(tool is not None, "give --quantised FILE, or put llama-quantize on the path")
        floats, file = program.out / "real-f16.gguf", program.out / "real-q4_k_m.gguf"
        program.ask(
            "real-f16", ["convert", "-m", program.model, "--type", "f16", "-o", str(floats)]
        )
        done = subprocess.run([str(tool), floats, file, "Q4_K_M"], capture_output=True, check=False)
        expect(done.returncode == 0, f"llama-quantize ended with status {done.returncode}")
    model = ["-m", str(file)]
    report = _sweep(program, "mixed", model, "cpu,cuda", chunks=1)
    return _one_answer(program, "mixed", model, report) | {"file": file.name}


def speed(program: Program) -> Json:
    """Tokens a second at 7B's shape. The floors are for Q4_0 on an H100 or H200."""
    facts: Json = {}
    for weights in ("q4_0", "q8_0", "q4_k", "q6_k", "q16", "bf16"):
        words = ["bench", "-m", "synth:7b", "--type", weights, "--backend", "cuda", "-r", "5"]
        figures = program.ask(f"bench-{weights}", words)
        facts[weights] = {key: round(figures[key]) for key in FLOORS}
    hardware = gpu_facts(program)["hardware"]
    for key, floor in FLOORS.items():
        applies = "H100" in hardware or "H200" in hardware
        expect(not applies or facts["q4_0"][key] >= floor, f"{key} is below {floor}: {facts}")
    return facts


def gpu_facts(program: Program) -> Json:
    """The GPU, the driver and cuBLAS."""
    backends = {backend["name"]: backend for backend in program.ask("info", ["info"])["backends"]}
    expect(backends["cublas"]["available"], backends["cublas"].get("reason", ""))
    facts: Json = backends["cublas"]["facts"]
    return {key: value for key, value in facts.items() if key != "precision"}
