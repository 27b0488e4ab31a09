"""Runs llama.cpp's programs: those beside $LLAMA_PERPLEXITY, or else those on the path."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest


def llama(tool, *flags):
    """All that llama-TOOL prints. The test is skipped without it."""
    named = os.environ.get("LLAMA_PERPLEXITY", "llama-perplexity")
    program = shutil.which(
        named if tool == "perplexity" else Path(named).with_name(f"llama-{tool}")
    )
    if program is None:
        pytest.skip(f"llama-{tool} is neither on PATH nor beside $LLAMA_PERPLEXITY")
    done = subprocess.run(
        [program, *map(str, flags)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


def llama_perplexity(*flags, context=512):
    """On a busy machine it can exit with 0 before its last line, so it gets two runs."""
    for _ in range(2):
        printed = llama("perplexity", *flags, "-c", context, "-b", context)
        if found := re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", printed):
            return float(found[1]), float(found[2])
    pytest.fail(printed[-3000:])
