"""The `lockstep` command of a wheel: becomes the compiled program that lies in this package."""

import os
import shutil
import signal
import sys
from pathlib import Path

import lockstep
from lockstep.errors import MachineError

PROGRAM = Path("_program", "bin", "lockstep")


def find_program() -> Path:
    """An editable install has the package in two folders, and the program in one of them."""
    candidates = [Path(folder) / PROGRAM for folder in lockstep.__path__]
    return next((path for path in candidates if path.exists()), candidates[0])


def program_for_library() -> Path:
    """$LOCKSTEP_PROGRAM, or this package's own program, or its checkout's, or the one on PATH."""
    if named := os.environ.get("LOCKSTEP_PROGRAM"):
        if not Path(named).is_file():
            raise RuntimeError(f"LOCKSTEP_PROGRAM names {named}, which is no file")
        return Path(named)
    checkout = Path(__file__).parents[2] / "build" / "lockstep"
    for path in (find_program(), checkout, Path(shutil.which("lockstep") or "")):
        if path.is_file():
            return path
    raise RuntimeError("the program `lockstep` is not built; install Lockstep with pip")


def name_to_type(script: str) -> str:
    """What replay commands begin with: the bare name if PATH leads here, else the path as typed."""
    name = Path(script).name
    found = shutil.which(name)
    return name if found and Path(found).resolve() == Path(script).resolve() else script


def main() -> int:
    """Returns only if the program cannot start."""
    if not os.environ.get("LOCKSTEP_PYTHON"):
        os.environ["LOCKSTEP_PYTHON"] = sys.executable
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)

    program = find_program()
    try:
        os.execv(program, [name_to_type(sys.argv[0]), *sys.argv[1:]])
    except OSError as error:
        return MachineError(
            f"cannot start {program}: {error.strerror}; install Lockstep again with pip, and keep "
            "any checkout off PYTHONPATH"
        ).report()
