"""A cure that did not work has no costs in explanation.json."""

import json
import subprocess
import sys

from explanation_samples import bug


def test_a_failed_cure_still_gets_its_page(tmp_path):
    sides = {side: {"setup": "backend=cpu"} for side in "ab"}
    trial = {"place": "matmul:cpu", "nodes": 1, "works": False} | sides
    (tmp_path / "explanation.json").write_text(json.dumps(bug() | {"cure": None, "trial": trial}))
    subprocess.run([sys.executable, "-m", "lockstep.report", str(tmp_path)], check=True)
    assert (tmp_path / "index.html").read_text().count("not measured</td>") == 2
