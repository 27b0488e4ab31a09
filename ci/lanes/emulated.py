"""The lane that holds the CUDA kernels to the goldens with no GPU."""

import json
from collections import Counter

from lanes.lane import ROOT, Lane

# Of 131 tokens, these leave over 3, 15 and 1, so each kernel of products and attention runs.
BATCHES = {"forwards": ("64", "4096"), "backwards": ("58", "130")}
SUBJECTS = {"ops": ("ops", "backward"), "models": ("models", "--filter", "synth:tiny")}


def emulated(lane: Lane) -> None:
    """The CUDA kernels against the goldens, compiled for the host and run under the emulator"""
    lane.need("the setup", ROOT / "scripts" / "setup")
    settings = ["-DCMAKE_BUILD_TYPE=Release", "-DLOCKSTEP_EMULATE_CUDA=ON"]
    program = lane.build_with(settings, "lockstep") / "lockstep"
    runs: Counter[str] = Counter()
    for order, batches in BATCHES.items():
        env = {"LOCKSTEP_EMULATE_BACKWARDS": "1"} if order == "backwards" else {}
        setups = [word for batch in batches for word in ("--setup", f"backend=cuda,batch={batch}")]
        for name, subjects in SUBJECTS.items():
            what, out = f"{name}, {order}", lane.folder / f"{name}-{order}"
            words = ["run", *subjects, *setups, "--require", "cuda", "--out", str(out)]
            if lane.check(what, program, *words, env=env):
                report = json.loads((out / "results.json").read_text())
                runs.update(report["kernels"])
                lane.note(f"{what}: {report['summary']['passed']:,} results pass")
    if unreached := [
        name for name, count in runs.items() if name.startswith("cuda.") and not count
    ]:
        lane.fail(f"no case reached {', '.join(unreached)}")
