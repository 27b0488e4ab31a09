"""The lanes that build with a sanitizer."""

import platform
import re
from pathlib import Path

from lanes.lane import Lane

FLAGS = "-O1 -g1 -fno-omit-frame-pointer"
REPORT = re.compile(r"^SUMMARY: \w+Sanitizer: .*|^.*: runtime error: .*", re.MULTILINE)


def address(lane: Lane) -> None:
    """The unit tests and the quick suite under AddressSanitizer and UndefinedBehaviorSanitizer"""
    flags = f"{FLAGS} -fsanitize=address,undefined -fno-sanitize-recover=all"
    build = lane.build("lockstep", "unit_tests", flags=flags)
    # Tests plant crashes, which must stay plain signals. A real one still fails its test or case.
    env = {"ASAN_OPTIONS": "handle_segv=0", "UBSAN_OPTIONS": "print_stacktrace=1"}
    _run(lane, build, env, ["--require", "blas"])


def thread(lane: Lane) -> None:
    """The unit tests, and the quick suite on 2 and 5 threads, under ThreadSanitizer"""
    build = lane.build("lockstep", "unit_tests", flags=f"{FLAGS} -fsanitize=thread")
    suppressions = Path(__file__).resolve().with_name("thread.supp")
    env = {"TSAN_OPTIONS": f"halt_on_error=1:handle_segv=0:suppressions='{suppressions}'"}
    _run(lane, build, env, ["--backend", "cpu", "--threads", "2,5"])


def launcher(lane: Lane) -> list[str]:
    """Older sanitizer runtimes cannot start under the address randomisation of newer kernels."""
    words = ["setarch", platform.machine(), "--addr-no-randomize"]
    return words if lane.can(*words, "true") else []


def _run(lane: Lane, build: Path, env: dict[str, str], setups: list[str]) -> None:
    start = launcher(lane)
    ctest = ["ctest", "--verbose", "--no-tests=error", "--test-dir"]
    lane.check("the unit tests", *start, *ctest, build, env=env)
    suite = ["run", "quick", *setups, "--out"]
    lane.check("the quick suite", *start, build / "lockstep", *suite, lane.folder, env=env)
    check_reports(lane)


def check_reports(lane: Lane) -> None:
    """A report from a worker that a test expects to die fails nothing else."""
    output = re.sub(r"^\d+: ", "", lane.output(), flags=re.MULTILINE)  # ctest numbers its lines.
    for report in dict.fromkeys(REPORT.findall(output)):
        lane.fail(report)
