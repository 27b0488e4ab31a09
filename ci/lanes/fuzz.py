"""The lane that fuzzes our parsers."""

import re

from lanes.lane import ROOT, Lane
from lanes.sanitizers import FLAGS, launcher

DONE = re.compile(r"^Done (\d+) runs", re.MULTILINE)
LIMITS = ("-max_len=65536", "-timeout=20", "-malloc_limit_mb=1024", "-rss_limit_mb=2048")


def fuzz(lane: Lane) -> None:
    """Each of our parsers under libFuzzer, with ASan and UBSan, seeded from our own files"""
    lane.need("the setup", ROOT / "scripts" / "setup", "--test")
    lane.need("the setup", ROOT / "scripts" / "setup", "--fuzz")
    imports = f"{ROOT / 'reference'}:{ROOT / 'harness' / 'tests' / 'support'}"
    env = {"LOCKSTEP_PROGRAM": str(lane.program()), "PYTHONPATH": imports}
    python = ROOT / ".venv" / "bin" / "python"
    lane.need("the seeds", python, ROOT / "ci" / "fuzz" / "seeds.py", lane.folder, env=env)
    flags = f"{FLAGS} -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
    settings = ["-DCMAKE_CXX_COMPILER=clang++-22", "-DCMAKE_BUILD_TYPE=Sanitize"]
    settings += [f"-DCMAKE_CXX_FLAGS={flags}", "-DLOCKSTEP_FUZZ=ON"]
    program = lane.build_with(settings, "fuzz") / "fuzz-parsers"
    start = launcher(lane)
    for seeds in sorted((lane.folder / "seeds").iterdir()):
        found = f"-artifact_prefix={lane.folder / seeds.name}-"
        words = [f"-max_total_time={lane.options.fuzz_seconds}", *LIMITS, found]
        if lane.check(
            seeds.name, *start, program, *words, seeds, env={"LOCKSTEP_PARSER": seeds.name}
        ):
            lane.note(f"{seeds.name}: {int(DONE.findall(lane.output())[-1]):,} inputs")
