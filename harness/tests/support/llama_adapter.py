"""What the tests of engine=llama.cpp share."""

import subprocess

import pytest
from program import PROGRAM, SUPPORT

ADAPTER = PROGRAM.with_name("lockstep-llama.cpp")
LLAMA = {"engine": "llama.cpp", "threads": 1}

needs_adapter = pytest.mark.skipif(
    not ADAPTER.exists(), reason="`lockstep adapter` has not been run"
)


def preloadable(name, folder, llama_prefix):
    library = folder / f"lib{name}.so"
    flags = ["-shared", "-fPIC", f"-I{llama_prefix}/include"]
    subprocess.run(["cc", *flags, SUPPORT / f"{name}.c", "-o", library], check=True)
    return str(library)


def flags_of(axes):
    return [word for axis, value in axes.items() for word in (f"--{axis}", value)]
