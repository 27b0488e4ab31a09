"""Runs the steps that need a GPU, and records each in ci/gpu-record.json."""

import argparse
import datetime
import importlib
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_evidence import explanations, models, placement, record, sanitizers, suites
from gpu_evidence.program import ROOT, Json, Program, StepError


def _imported_late(module: str, step: str) -> Callable[[Program], Json]:
    """For a step that needs numpy or torch, which `--check` must do without."""

    def run(program: Program) -> Json:
        findings: Json = getattr(importlib.import_module(f"gpu_evidence.{module}"), step)(program)
        return findings

    return run


STEPS: dict[str, Callable[[Program], Json]] = {
    "goldens": suites.goldens,
    "real-goldens": suites.real_goldens,
    "ptx": suites.ptx,
    "cublas": suites.cublas,
    "short-sanitizers": sanitizers.few,
    "sanitizers": sanitizers.ops,
    "sanitized-models": sanitizers.models,
    "huge": suites.huge,
    "real-model": models.real_model,
    "large-model": models.large_model,
    "headline": suites.headline,
    "outside": _imported_late("architectures", "outside"),
    "mixed-types": models.mixed_types,
    "experts": placement.experts,
    "placement": placement.placement,
    "explain": explanations.explain,
    "speed": models.speed,
    "bandwidth": _imported_late("bandwidth", "bandwidth"),
    "tracing": explanations.tracing,
    "offload": placement.offload,
    "switches": placement.switches,
    "dequant-cache": placement.dequant_cache,
}
# These take a few minutes together, so they can be run after every change to the engine.
CORE = ("goldens", "short-sanitizers", "speed")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/gpu", description=__doc__)
    add = parser.add_argument
    add("--check", action="store_true", help="only say whether the record is current; needs no GPU")
    add(
        "--only",
        nargs="+",
        choices=list(STEPS),
        default=list(STEPS),
        metavar="STEP",
        help=f"some of: {', '.join(STEPS)}",
    )
    add("--core", dest="only", action="store_const", const=CORE, help=f"only {', '.join(CORE)}")
    add("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct", help="the real model")
    add("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"), help="its text")
    add("--quantised", type=Path, help="a Q4_K_M file (default: llama-quantize makes one)")
    add("--out", type=Path, default=ROOT / "build" / "gpu", help="for logs and reports")
    add(
        "--update-goldens",
        action="store_true",
        help="first store the baselines of cublas, and the goldens of the huge suite",
    )
    return parser.parse_args()


def check(names: Sequence[str]) -> int:
    sources, steps = record.sources_hash(), record.read()
    states = {name: record.state_of(steps.get(name), sources) for name in names}
    for name, state in states.items():
        entry = steps.get(name)
        print(
            f"{name}: {state}"
            + (f" ({entry['date']}, {entry['gpu']['hardware']})" if entry else "")
        )
    return 0 if set(states.values()) == {"current"} else 1


def run_step(name: str, program: Program, gpu: Json) -> bool:
    start = time.monotonic()
    try:
        passed, findings = True, STEPS[name](program)
    except StepError as error:
        passed, findings = False, {}
        print(f"{name}: {error}", file=sys.stderr)
    seconds = round(time.monotonic() - start)
    print(
        f"{name}: {'passed' if passed else 'FAILED'} in {seconds} s: {json.dumps(findings)}",
        flush=True,
    )
    date = datetime.datetime.now(datetime.UTC).date().isoformat()
    stamp = {"passed": passed, "date": date, "sources": record.sources_hash(), "gpu": gpu}
    record.store(name, stamp | findings)
    return passed


def main() -> int:
    arguments = parse_arguments()
    if arguments.check:
        return check(arguments.only)
    program = Program(
        arguments.out,
        arguments.model,
        arguments.text,
        arguments.update_goldens,
        arguments.quantised,
    )
    try:
        gpu = models.gpu_facts(program)
    except (StepError, OSError) as error:
        print(f"error: no GPU to test: {error}", file=sys.stderr)
        return 3
    outcomes = [run_step(name, program, gpu) for name in arguments.only]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
