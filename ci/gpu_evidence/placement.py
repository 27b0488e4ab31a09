"""The steps that spread a model over devices, and turn the plan's switches."""

import re
import subprocess
from pathlib import Path

from gpu_evidence.program import Json, Program, expect
from gpu_evidence.suites import all_matched

LARGE = ("-m", "synth:7b", "--type", "q4_0")
LAYERS = (0, 8, 16, 24, 31, 32)
HOST_EXPERTS = (0, 24, 48)
SWITCHES = ("fusion", "streams", "cuda-graphs")
BUDGETS = {"f32": ("0", "4G", "12G", "32G"), "f16": ("0", "16G")}
MIB = 1 << 20


def _bench(program: Program, name: str, words: list[str]) -> Json:
    return program.ask(name, ["bench", *words])


def _speeds(figures: Json) -> Json:
    return {"pp": round(figures["pp"], 1), "tg": round(figures["tg"], 1)}


def _on_gpu(figures: Json) -> int:
    devices = figures["plan"]["devices"]
    return round(sum(device["bytes"] for name, device in devices.items() if name != "cpu") / MIB)


def _large_file(program: Program) -> list[str]:
    """A file loads in seconds, and shows whether its pages stay in the host's memory."""
    file = program.out / "7b-q4_0.gguf"
    if not file.exists():
        program.ask("convert", ["convert", *LARGE, "-o", str(file)])
    return ["-m", str(file)]


def placement(program: Program) -> Json:
    """The unit tests of placement pass on the GPU, and every count of layers has the goldens."""
    tests = Path(program.path).parent / "tests" / "engine_test"
    done = subprocess.run(
        [tests, "--gtest_filter=*/Gpu"], capture_output=True, text=True, check=False
    )
    program.out.mkdir(parents=True, exist_ok=True)
    (program.out / "placement-tests.log").write_text(done.stdout + done.stderr)
    passed = re.search(r"PASSED +\] ([1-9]\d*) test", done.stdout)
    expect(done.returncode == 0 and passed is not None, "see placement-tests.log")

    words = [
        "models",
        "--filter",
        "synth:135m/chunk=48/chunks=1/q4_0",
        "--backend",
        "cuda",
        "--require",
        "cuda",
    ]
    words += ["--setup", "batch=5", "--setup", "batch=48,devices=cuda:0/cuda:0"]
    words += ["--setup", "batch=48,devices=cuda:0/cuda:0,split-mode=row,main-gpu=1"]
    report = program.run_cases("layers", [*words, "-ngl", ",".join(map(str, range(32)))])
    results = all_matched(report)["results"]
    return {"unit_tests": int(passed[1]) if passed else 0, "results": results}


def experts(program: Program) -> Json:
    """A large mixture has one answer wherever its experts lie; and what each choice is worth."""
    file = program.out / "30b-a3b-q4_k.gguf"
    program.ask(
        "convert-experts", ["convert", "-m", "synth:30b-a3b", "--type", "q4_k", "-o", str(file)]
    )
    model = ["-m", str(file), "--backend", "cuda"]
    try:
        words = ["sweep", *model, "-f", str(program.text), "-c", "128", "--chunks", "1"]
        words += ["-b", "1,128", "-ncmoe", ",".join(map(str, HOST_EXPERTS))]
        results = program.ask("experts", [*words, "--out", str(program.out / "experts")])["results"]
        digests = {result.get("digest") for result in results}
        expect(len(results) == 2 * len(HOST_EXPERTS) and len(digests) == 1, f"digests: {digests}")
        facts: Json = {"digest": digests.pop()}
        for layers in HOST_EXPERTS:
            words = [*model, "-ncmoe", str(layers), "-n", "64", "-r", "2"]
            figures = _bench(program, f"experts-{layers}", words)
            facts[str(layers)] = _speeds(figures) | {"gpu_mib": _on_gpu(figures)}
    finally:
        file.unlink()
    return facts


def offload(program: Program) -> Json:
    """Speed and memory by GPU layers. A model that is all on the GPU leaves the host."""
    model = _large_file(program)
    facts: Json = {}
    for layers in LAYERS:
        words = [*model, "--backend", "cuda", "-ngl", str(layers), "-n", "32", "-r", "2"]
        figures = _bench(program, f"ngl-{layers}", words)
        facts[str(layers)] = _speeds(figures) | {
            "gpu_mib": _on_gpu(figures),
            "host_mib": round((figures["resident"] - figures["resident_before"]) / MIB),
            "process_mib": round(figures["resident"] / MIB),
            "transfers": figures["plan"]["transfers"],
        }
    size = round(Path(model[1]).stat().st_size / MIB)
    expect(10 * facts[str(LAYERS[-1])]["host_mib"] < size, f"the host holds too much: {facts}")
    for mode in ("layer", "row"):
        words = [*model, "--devices", "cuda:0/cuda:0", "-sm", mode]
        figures = _bench(program, f"split-{mode}", words)
        facts[mode] = _speeds(figures) | {"transfers": figures["plan"]["transfers"]}
    return facts | {"model_mib": size}


def switches(program: Program) -> Json:
    """What each switch is worth: all on, each off, and all off."""
    facts: Json = {}
    for name, model in (("7b", _large_file(program)), ("135m", ["-m", "synth:135m"])):
        facts[name] = {}
        for off in ((), *((switch,) for switch in SWITCHES), SWITCHES):
            label = "+".join(off) or "none"
            words = [*model, "--type", "q4_0", "--backend", "cuda", "-r", "5"]
            words += [word for switch in off for word in (f"--{switch}", "off")]
            facts[name][f"{label} off"] = _speeds(_bench(program, f"{name}-{label}", words))
    return facts


def dequant_cache(program: Program) -> Json:
    """Speed against memory for `cublas`."""
    facts: Json = {}
    for precision, budgets in BUDGETS.items():
        for budget in budgets:
            words = [*_large_file(program), "--backend", "cublas", "--precision", precision]
            words += ["--dequant-cache", budget, "-n", "32", "-r", "2"]
            figures = _bench(program, f"cache-{precision}-{budget}", words)
            facts[f"{precision} {budget}"] = _speeds(figures) | {"gpu_mib": _on_gpu(figures)}
    return facts
