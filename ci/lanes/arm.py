"""The lane that holds the NEON kernels to the goldens, with a cross compiler and an emulator."""

import json

from lanes.lane import ROOT, Lane

EMULATOR = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "neoverse-n1")
# Scenarios, gradients of models and the large model are too slow under an emulator.
SUBJECTS = {
    "ops": ("ops",),
    "backward": ("backward", "--filter=_back", "--filter=out_prod", "--filter=cross_entropy"),
    "models": ("models", "--filter=synth:tiny"),
}


def arm(lane: Lane) -> None:
    """Every op and the tiny models on the NEON kernels, cross-compiled and run under qemu"""
    lane.need("the setup", ROOT / "scripts" / "setup", "--arm")
    lane.need("the libraries", ROOT / "scripts" / "arm-libraries")
    settings = [
        f"--toolchain={ROOT / 'cmake' / 'aarch64.cmake'}",
        f"-DCMAKE_PREFIX_PATH={ROOT / '.tools' / 'arm64' / 'usr'}",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DLOCKSTEP_WERROR=ON",
    ]
    program = lane.build_with(settings, "lockstep") / "lockstep"
    # An emulator is slow, so each case runs whole, and a few tokens at a time.
    setups = ["--backend", "cpu", "--isa", "neon", "--threads", "2", "--batch", "3,all"]
    for name, subjects in SUBJECTS.items():
        words = ["run", *subjects, *setups, "--out", str(lane.folder / name)]
        if lane.check(name, *EMULATOR, program, *words):
            check_results(lane, name)


def check_results(lane: Lane, name: str) -> None:
    """A setup that the processor lacks is skipped, which fails nothing else."""
    results = json.loads((lane.folder / name / "results.json").read_text())["results"]
    passed = [r for r in results if r["setup"].get("isa") == "neon" and r["status"] == "passed"]
    if passed:
        lane.note(f"{name}: {len(passed):,} of {len(results):,} results pass with isa=neon")
    else:
        lane.fail(f"{name}: nothing passed with isa=neon")
