"""Fixtures for tests of the built program, which is $LOCKSTEP_PROGRAM or else build/lockstep."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

pytest.register_assert_rewrite("program")

from program import PROGRAM, REAL_MODELS, ROOT, SUPPORT, VENDOR, lockstep_json  # noqa: E402


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test runs in an empty folder, and so may use short relative paths."""
    if not PROGRAM.is_file():
        pytest.exit(f"{PROGRAM} is missing: build it, or set LOCKSTEP_PROGRAM", returncode=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCKSTEP_PYTHON", sys.executable)
    # The engines that are written in Python need this one's packages.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture(scope="session")
def info():
    return lockstep_json("info")


@pytest.fixture(scope="session", params=REAL_MODELS.values(), ids=REAL_MODELS.keys())
def real_model(request):
    """The folder of each real model in the standard cache."""
    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    cached = [huggingface_hub.try_to_load_from_cache(request.param, name) for name in needed]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    try:
        folder = Path(huggingface_hub.snapshot_download(request.param, allow_patterns=needed))
    # Transport errors share no base class: each version of the hub has another HTTP client.
    except Exception as error:
        pytest.skip(f"cannot download {request.param}: {error}")
    # Offline, the hub hands back whatever part of a snapshot it has.
    if missing := [name for name in needed if not (folder / name).exists()]:
        pytest.skip(f"cannot download {', '.join(missing)} of {request.param}")
    return folder


@pytest.fixture(scope="session")
def cblas(tmp_path_factory):
    """Compiles cblas.c with a behaviour, or with none to read it from $TEST_CBLAS at run time."""
    folder = tmp_path_factory.mktemp("cblas")
    source = SUPPORT / "cblas.c"

    @functools.cache
    def compile_library(behaviour=None):
        library = folder / f"lib{behaviour or 'changing'}.so"
        flags = ["-O2", "-ffp-contract=off", "-shared", "-fPIC"]
        flags += [f'-DBEHAVIOUR="{behaviour}"'] if behaviour else []
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        return library

    return compile_library


@pytest.fixture(scope="session")
def llama_prefix():
    """Where conda-forge's llama.cpp is installed."""
    done = subprocess.run([ROOT / "scripts" / "llama-package"], capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(done.stderr)
    return Path(done.stdout.strip())


@pytest.fixture(scope="session")
def llama_vocabularies():
    """The folder of llama.cpp's source that has real vocabularies, and its tests of them."""
    command = [ROOT / "scripts" / "llama-source", "unpack"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(done.stderr)
    return Path(done.stdout.strip(), "models")


@pytest.fixture
def install(cblas):
    """Puts a library of some behaviour at VENDOR, as an upgrade would."""
    return lambda behaviour: shutil.copy(cblas(behaviour), VENDOR)


@pytest.fixture
def without_openblas(tmp_path, monkeypatch):
    """The loader stops at the first file of the right name, even if it cannot load it."""
    folder = tmp_path / "libraries"
    folder.mkdir()
    (folder / "libopenblas.so.0").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")


@pytest.fixture
def without_pages(workplace, monkeypatch):
    """--out writes all but the page, which takes longer than the rest of a small test."""
    monkeypatch.setenv("LOCKSTEP_PYTHON", "true")
