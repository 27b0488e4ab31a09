"""The steps that run the suites."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from gpu_evidence.program import ROOT, SHARDS, Json, Program, expect

SUITES = ("quick", "ops", "models", "scenarios", "backward")
PRODUCTS = ("--filter", "matmul", "--filter", "attention", "--filter", "out_prod")
NARROW = ("tf32", "f16", "bf16")


def _counts(*reports: Json) -> Json:
    results = [result for report in reports for result in report["results"]]
    return {
        "cases": len({result["case"] for result in results}),
        "results": len(results),
        "goldens": dict(Counter(result["golden"]["state"] for result in results)),
    }


def all_matched(*reports: Json) -> Json:
    counts = _counts(*reports)
    expect(set(counts["goldens"]) == {"matched"}, f"goldens were {counts['goldens']}")
    return counts


def _cases_for(kernel: str) -> list[str]:
    """A few cases that a product or attention kernel accepts."""
    typed = re.fullmatch(r"cuda\.matmul_(mxfp4|i?q\d_[a-z0-9]+)_.*", kernel)
    if "+" in kernel:  # A fused kernel serves models only.
        weights = typed[1] if typed else "q16"
        return ["models", "--case", f"synth:tiny-qwen3/sequences=90+41/{weights}"]
    if kernel.startswith("cuda.expert_matmul"):
        return ["ops", "--filter", "expert_matmul/*/width=512/tokens=35", "--threads", "2"]
    if "_sliced_" in kernel:
        return ["ops", "--filter", "matmul/q16/width=576", "--threads", "2"]
    if typed:
        filters = [f"matmul/{typed[1]}/*extremes", f"matmul/{typed[1]}/rows=96"]
        return ["ops", "--filter", filters[0], "--filter", filters[1], "--threads", "2"]
    return ["quick", *PRODUCTS]


def goldens(program: Program) -> Json:
    """`cuda` has the digests that the CPU made: as dispatched, forced, and split across devices."""
    on_gpu = ["--backend", "cuda", "--require", "cuda"]
    plain = program.run_suites("cuda", [*SUITES, *on_gpu, "--place", "none"])
    # Setups that leave layers on the host bring in the CPU's kernels too.
    kernels = {name: count for name, count in plain["kernels"].items() if name.startswith("cuda.")}
    unreached = [name for name, count in kernels.items() if count == 0]
    # On Hopper, wgmma takes every call that some other products could. Those are forced below.
    has_wgmma = any("wgmma" in name for name in kernels)
    strays = [name for name in unreached if not (has_wgmma and "matmul" in name)]
    expect(not strays, f"no case reached {', '.join(strays)}")

    def force(kernel: str) -> Json:
        words = [*_cases_for(kernel), "--batch", "1,all", *on_gpu, "--kernel", kernel]
        return program.run_cases(kernel, words)

    rivals = [name for name in kernels if "+" not in name and re.search("matmul|attention", name)]
    with ThreadPoolExecutor(SHARDS) as pool:
        reports = [plain, *pool.map(force, sorted({*rivals, *unreached}))]

    # No host has every instruction set that the suite asks for.
    split = ["models", "--isa", program.ask("info", ["info"])["isas"][-1]]
    split += ["--batch", "7,all", "--threads", "2", *on_gpu]
    rules = ["--filter", "synth:tiny", "--place", "matmul:cpu,attention:cpu,@0:cpu,add:cpu"]
    head = ["--filter", "synth:tiny/", "--place", "add:cpu/logits:cpu"]
    reports.append(program.run_suites("cuda-split", [*split, *rules]))
    reports.append(program.run_cases("cuda-split-head", [*split, *head]))
    return all_matched(*reports) | {"kernels": len(kernels)}


def real_goldens(program: Program) -> Json:
    """So it has for the real models of `nightly`, which are downloaded if the cache lacks them."""
    words = ["nightly", "--filter", "hf:", "--backend", "cuda", "--require", "cuda"]
    return all_matched(program.run_cases("cuda-real", words))


def ptx(program: Program) -> Json:
    """So has the code that the driver compiles from PTX, as it will for a newer GPU."""
    words = ["quick", "--backend", "cuda", "--require", "cuda"]
    return all_matched(program.run_cases("ptx", words, under=["env", "CUDA_FORCE_PTX_JIT=1"]))


def cublas(program: Program) -> Json:
    """`cublas` keeps its bounds in each precision, and its baselines if this GPU has any."""
    ops = [*SUITES, *PRODUCTS, "--backend", "cublas", "--place", "none"]
    narrow = ["--precision", ",".join(NARROW), "--batch", "8,all"]
    reports = [
        program.run_suites("cublas", ops, stores=True),
        program.run_suites("cublas-narrow", [*ops, *narrow], stores=True),
    ]

    def run_models(name: str, suites: Sequence[str], setup: str) -> Json:
        words = [*suites, "--filter", "synth:", "--setup", f"backend=cublas,{setup}"]
        return program.run_cases(f"cublas-{name}", words, stores=True)

    # The oracle check waits for every node, which scenarios cannot afford on a GPU that is shared.
    reports.append(run_models("models", SUITES, "batch=7"))
    stateless = [suite for suite in SUITES if suite not in ("ops", "scenarios")]
    with ThreadPoolExecutor(1 if program.update_goldens else SHARDS) as pool:
        reports += pool.map(lambda word: run_models(word, stateless, f"precision={word}"), NARROW)
    shares: dict[str, Json] = {}
    for result in (result for report in reports for result in report["results"]):
        if result["promise"] == "bounded":
            share = shares.setdefault(result["setup"].get("precision", "f32"), {})
            for score in ("worst", "rms"):
                share[score] = max(share.get(score, 0), round(result["bound"].get(score, 0), 3))
    expect(len(shares) == 4, f"cuBLAS ran only in {list(shares)}")
    return _counts(*reports) | {"share_of_bound": shares}


def headline(program: Program) -> Json:
    """One prompt sent 1,000 times has one completion on `cpu` and `cuda`, and the same."""
    (case,) = json.loads((ROOT / "cases" / "examples" / "load.json").read_text())["cases"]
    threads = max(1, len(os.sched_getaffinity(0)) // SHARDS)

    def run_alone(index: int) -> Json:
        """The libraries spend minutes on small calls, so the setups run side by side."""
        setup = case["setups"][index] | {"threads": threads}
        file = program.out / f"headline-{index}.cases.json"
        file.write_text(json.dumps({"format": 1, "cases": [case | {"setups": [setup]}]}))
        result: Json = program.run_cases(f"headline-{index}", [str(file)])["results"][0]
        return result

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run_alone, range(len(case["setups"]))))
    facts: Json = {
        result["family"]: result["scenario"]["completions"]
        | {"requests": result["scenario"]["requests"], "digest": result["digest"]}
        for result in results
    }
    expect(facts["cpu"] == facts["cuda"] and facts["cpu"]["distinct"] == 1, f"completions: {facts}")
    return facts


def huge(program: Program) -> Json:
    """Every backend is right past element 2^31, and what cannot fit is refused with its size."""
    report = program.run_cases("huge", ["huge", "--require", "cuda,cublas"], stores=True)

    fits = {"op": "matmul", "backend": "cuda", "batch": "all"}
    terabytes = fits | {"parameters": {"rows": 1}, "layout": "repeated"}
    file = program.out / "too-large.cases.json"
    file.write_text(json.dumps({"format": 1, "cases": [terabytes, fits]}))
    refusal = program.ask("too-large", ["run", str(file)])["results"][0].get("reason", "")
    expect(bool(re.search(r"TiB needed .* GiB free", refusal)), f"no sizes in {refusal!r}")
    return _counts(report) | {"out_of_memory": refusal}
