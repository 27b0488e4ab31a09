"""The steps that run the suites."""

import json
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpu_evidence.program import Json, Program, expect

SUITES = ("quick", "ops", "models")
PRODUCTS = ("--filter", "matmul", "--filter", "attention")
TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


def _counts(*reports: Json) -> Json:
    results = [result for report in reports for result in report["results"]]
    return {
        "cases": len({result["case"] for result in results}),
        "passed": len(results),
        "goldens": dict(Counter(result["golden"]["state"] for result in results)),
    }


def goldens(program: Program) -> Json:
    """`cuda` has the digests that the CPU made: as dispatched, forced, and split across devices."""
    on_gpu = ["--backend", "cuda", "--require", "cuda"]
    plain = program.run_cases("cuda", [*SUITES, *on_gpu, "--place", "none"])
    unreached = [name for name, count in plain["kernels"].items() if count == 0]
    expect(not unreached, f"no case reached {', '.join(unreached)}")

    rules = "matmul:cpu,attention:cpu,@1:cpu,add:cpu/logits:cpu"
    split = ["models", "--filter", "synth:tiny", "--batch", "7,all", "--threads", "2"]
    reports = [plain, program.run_cases("cuda-split", [*split, *on_gpu, "--place", rules])]
    for kernel in plain["kernels"]:
        if "matmul" in kernel or "attention" in kernel:
            words = ["quick", *PRODUCTS, "--batch", "1,all", *on_gpu, "--kernel", kernel]
            reports.append(program.run_cases(kernel, words))
    counts = _counts(*reports)
    expect(set(counts["goldens"]) == {"matched"}, f"goldens were {counts['goldens']}")
    return counts | {"kernels": len(plain["kernels"])}


def cublas(program: Program) -> Json:
    """`cublas` keeps its bounds in each precision, and its baselines if this GPU has any."""
    words = [*SUITES, *PRODUCTS, "--filter", "synth:", "--backend", "cublas", "--place", "none"]
    narrow = ["--precision", "tf32,f16,bf16", "--batch", "8,all"]
    reports = [
        program.run_cases("cublas", words, stores=True),
        program.run_cases("cublas-narrow", [*words, *narrow], stores=True),
    ]
    shares: dict[str, Json] = {}
    for result in (result for report in reports for result in report["results"]):
        if result["promise"] == "bounded":
            share = shares.setdefault(result["setup"].get("precision", "f32"), {})
            for score in ("worst", "rms"):
                share[score] = max(share.get(score, 0), round(result["bound"].get(score, 0), 3))
    return _counts(*reports) | {"share_of_bound": shares}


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


def _sanitize(program: Program, tool: str) -> int:
    """Only products and attention choose a kernel by the count of tokens; 65 leaves one over."""
    passed = 0
    for name, words in (("whole", ["--batch", "all"]), ("cut", [*PRODUCTS, "--batch", "8,65"])):
        log = program.out / f"{tool}-{name}.txt"
        under = ["compute-sanitizer", "--tool", tool, "--target-processes", "all"]
        under += ["--error-exitcode", "9", "--log-file", str(log)]
        run = ["run", "ops", "--backend", "cuda", "--require", "cuda", *words]
        passed += program.ask(f"{tool}-{name}", run, under)["summary"]["passed"]
        verdict = log.read_text()
        clean = "SUMMARY: 0 errors" in verdict or "SUMMARY: 0 hazards" in verdict
        expect(clean, f"{tool} is not clean; see {log}")
    return passed


def sanitizers(program: Program) -> Json:
    """compute-sanitizer's four tools find nothing in the op suite."""
    expect(shutil.which("compute-sanitizer") is not None, "compute-sanitizer is not on the path")
    with ThreadPoolExecutor() as pool:
        passed = pool.map(lambda tool: _sanitize(program, tool), TOOLS)
        return {"clean_results": dict(zip(TOOLS, passed, strict=True))}
