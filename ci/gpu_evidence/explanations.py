"""The steps that trace, explain and probe on the GPU."""

import subprocess
from collections.abc import Sequence

from gpu_evidence.program import Json, Program, expect

TOKENS = "128"
SIDES = ("--a", "batch=1", "--b", f"batch={TOKENS}")
MOST_TRACING_COST = 0.15


def _real_model(program: Program) -> list[str]:
    return ["-m", program.model, "--type", "q8_0", "-f", str(program.text), "-c", TOKENS]


def _explain(program: Program, name: str, words: Sequence[str], verdict: str) -> Json:
    found = program.ask(name, ["explain", *words, "--out", str(program.out / name)])
    expect(found["verdict"] == verdict, f"{name}: {found['headline']}")
    expect((found["cure"] is None) == (verdict == "identical"), f"{name} has no cure")
    strays = [
        line for part in found["findings"] if part["label"] == "Note" for line in part["lines"]
    ]
    expect(not strays, f"{name}: {strays}")
    return found


def _vendor_program_shows_it(program: Program, name: str) -> None:
    """It must print what `explain` saw, which its opening comment quotes."""
    folder = program.out / name
    build = ["nvcc", "call.cu", "-lcublas", "-o", "call"]
    built = subprocess.run(build, cwd=folder, capture_output=True, text=True, check=False)
    expect(built.returncode == 0, f"{name}: call.cu does not compile: {built.stderr}")
    ran = subprocess.run(["./call"], cwd=folder, capture_output=True, text=True, check=False)
    (folder / "call.txt").write_text(ran.stdout + ran.stderr)
    seen = (folder / "call.cu").read_text().partition("Seen there: ")[2].partition(" values")[0]
    printed = seen.replace("the row's ", "") + " values differ"
    expect(ran.returncode == 1 and printed in ran.stdout, f"{name}: call.cu did not show {printed}")


def _summary(found: Json) -> Json:
    return {
        "first": found["first"]["node"],
        "boundary": found["axes"][0].get("boundary"),
        "sources": sorted({source["name"] for source in found["sources"]}),
        "orders": [found["orders"][side]["words"] for side in "ab"],
        "cure": found["trial"]["place"],
    }


def explain(program: Program) -> Json:
    """`cuda` has the CPU's trace; and cuBLAS's drift is explained, cured and reproduced."""
    model = _real_model(program)
    traces = [str(program.out / f"{backend}.safetensors") for backend in ("cpu", "cuda")]
    for backend, batch, file in zip(("cpu", "cuda"), (TOKENS, "7"), traces, strict=True):
        program.ask(
            f"trace-{backend}", ["trace", *model, "--backend", backend, "-b", batch, "-o", file]
        )
    facts: Json = {"traced_nodes": len(program.ask("compare", ["compare", *traces])["nodes"])}
    exact = ["--a", "backend=cpu", "--b", "backend=cuda,batch=5", "--repeats", "4"]
    _explain(program, "explain-exact", [*model, *exact], "identical")

    for name, words in (
        ("cublas", ["--backend", "cublas"]),
        ("attention", ["--backend", "cuda", "--place", "attention:cublas"]),
        ("f16", ["--backend", "cublas", "--precision", "f16"]),
    ):
        found = _explain(program, f"explain-{name}", [*model, *SIDES, *words], "rounding")
        _vendor_program_shows_it(program, f"explain-{name}")
        program.run_cases(f"replay-{name}", [str(program.out / f"explain-{name}" / "case.json")])
        facts[name] = _summary(found)
    for precision in ("tf32", "f16", "bf16"):
        sides = ["--a", "precision=f32", "--b", f"precision={precision}", "--repeats", "2"]
        words = ["-m", "synth:tiny-gpt2", "-c", "70", "--backend", "cublas", *sides]
        found = _explain(program, f"explain-f32-{precision}", words, "precision")
        expect(found["nearer"] == "a", f"f32 is not nearer the truth than {precision}")

    for backend in ("cuda", "cublas"):
        probe = ["probe", "-m", program.model, "--type", "q8_0", "--backend", backend]
        shapes = program.ask(f"probe-{backend}", probe)["shapes"]
        facts[f"{backend}_results"] = {f"{s['rows']}x{s['width']}": s["results"] for s in shapes}
    return facts


def tracing(program: Program) -> Json:
    """Digests add little to a large model's prefill. A small one's figures stand beside."""
    facts: Json = {}
    for model, weights, backend, more in (
        ("7b", "q4_0", "cuda", ["-r", "20"]),
        ("7b", "q4_0", "cpu", ["-r", "2"]),
        ("135m", "q8_0", "cuda", ["-r", "20"]),
        ("135m", "q8_0", "cpu", ["-r", "10", "-t", "2"]),
    ):
        name = f"{model}-{backend}"
        words = ["bench", "-m", f"synth:{model}", "--type", weights, "--backend", backend]
        words += ["-n", "0", *more]
        plain = program.ask(f"plain-{name}", words)["pp"]
        traced = program.ask(f"traced-{name}", [*words, "--trace"])["pp"]
        facts[name] = {"pp": round(plain), "traced": round(traced)}
        cheap = plain / traced < 1 + MOST_TRACING_COST
        expect(cheap or model != "7b", f"tracing costs too much: {facts}")
    return facts
