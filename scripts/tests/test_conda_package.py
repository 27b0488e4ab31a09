"""scripts/conda-package, with a stand-in for the installer."""

import shutil
import subprocess
from pathlib import Path

import pytest
from program import BAD_INPUT, HELD, MACHINE_LACKS, ROOT

INSTALLER = """#!/bin/sh
echo "$*" >>calls
echo "chatter"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2"
[ ! -e offline ]
"""


@pytest.fixture(autouse=True)
def checkout(workplace):
    for folder in ("scripts", "bin"):
        Path(folder).mkdir()
    shutil.copy(ROOT / "scripts" / "conda-package", "scripts")
    for tool in ("bash", "cut", "dirname", "flock", "mkdir", "rm", "sha256sum"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    Path("bin/mamba").write_text(INSTALLER)
    Path("bin/mamba").chmod(0o755)


def package(spec, status=HELD):
    env = {"PATH": str(Path("bin").absolute())}
    done = subprocess.run(["scripts/conda-package", spec], env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return Path(done.stdout.strip()) if status == HELD else done.stderr


def test_each_spec_is_installed_once_in_a_folder_of_its_own():
    older, newer = package("tool<2"), package("tool>2")
    assert older != newer
    assert older.parent == Path(".tools").absolute()
    assert package("tool<2") == older
    assert [call.split()[-2:] for call in Path("calls").read_text().splitlines()] == [
        ["conda-forge", "tool<2"],
        ["conda-forge", "tool>2"],
    ]


def test_a_failed_installation_is_not_taken_for_a_whole_one():
    Path("offline").touch()
    assert "mamba could not install tool" in package("tool", MACHINE_LACKS)
    Path("offline").unlink()
    assert package("tool").is_dir()
    assert len(Path("calls").read_text().splitlines()) == 2


def test_it_says_what_it_needs():
    Path("bin/mamba").unlink()
    assert "needs micromamba, mamba or conda" in package("tool", MACHINE_LACKS)
    assert package("../tool", BAD_INPUT).startswith("usage: ")
