"""Nothing that people commit or upload has a value that could be a secret."""

import re
import shutil
from pathlib import Path

import pytest
from planted import ENGINE
from program import (
    CHECK_FAILED,
    MODEL,
    ON_VENDOR,
    change_of,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    read_results,
    snapshot,
    write_cases,
)

pytestmark = pytest.mark.usefixtures("without_pages")

SWEEP = ("sweep", "-m", "synth:tiny", "-c", 16, "--chunks", 1, "-b", 16, "--engine", ENGINE)
FROZEN = ("case.json", "--golden", "goldens")


def everything_stored():
    return "".join(f"{path} {content.decode()}" for path, content in snapshot(".").items())


def test_only_plain_settings_are_stored():
    plain = {
        "env.LEVEL": "3",
        "env.FAST": "True",
        "env.GGML_MODE": "careful",
        "engine.precision": "f16",
    }
    secret = {
        "env.DB_CREDENTIALS": "MADEUP1",
        "env.CUDA_API_KEY": "MADEUP2",
        "engine.fault": "MADEUP3",
    }
    flags = [word for axis, value in (plain | secret).items() for word in (f"--{axis}", value)]
    done = lockstep(*SWEEP, *flags, "--save-case", *FROZEN, "--out", "results")
    assert "MADEUP" not in everything_stored() + done.stdout + done.stderr
    setup = read_results("results")["results"][0]["setup"]
    assert all(str(setup[axis]) == value for axis, value in plain.items())
    assert all(re.fullmatch("secret-[0-9a-f]{6}", setup[axis]) for axis in secret)
    assert '"f16"' in Path("case.json").read_text()


def test_two_values_are_told_apart_and_come_from_the_environment_on_replay(monkeypatch):
    report = lockstep_json(*SWEEP, "--env.ACCESS", "layers,logits", "--save-case", *FROZEN)
    assert len(distinct(report["results"], "family")) == 2
    assert "set ACCESS to that value" in complaint("run", *FROZEN)
    monkeypatch.setenv("ACCESS", "layers")
    substitute = re.search(r"LOCKSTEP_SECRET_\w+", complaint("run", *FROZEN))[0]
    monkeypatch.setenv(substitute, "logits")
    results = lockstep_json("run", *FROZEN)["results"]
    assert [result["golden"]["state"] for result in results] == ["matched"] * 2
    assert [result["reference"]["layers"] for result in results] == [3, 0]


def test_a_case_with_its_goldens_and_nights_from_before_references_still_runs(monkeypatch):
    monkeypatch.setenv("ACCESS", "logits")
    report = lockstep_json(*SWEEP, "--env.ACCESS", "logits", "--save-case", *FROZEN)
    lockstep("nightly", *FROZEN, "--history", "nights")
    reference = report["results"][0]["setup"]["env.ACCESS"]
    for path in Path().rglob("*.json"):
        text = path.read_text().replace(reference, "logits")
        path.write_text(re.sub(r'.*"secrets_by_reference".*\n', "", text))
    monkeypatch.delenv("ACCESS")
    changes = lockstep_json("nightly", *FROZEN, "--history", "nights", "--strict")
    assert (changes["same_bits"], changes["changes"]) == (1, [])


@pytest.mark.parametrize(
    "says", ['echo "401 for $HF_TOKEN and $KEY" >&2', """echo '{"failed": "'$HF_TOKEN $KEY'"}'"""]
)
def test_what_an_engine_says_loses_the_values_of_its_environment(says, monkeypatch):
    Path("engine").write_text(f"#!/bin/sh\nread line\n{says}\nexit 1\n")
    Path("engine").chmod(0o755)
    monkeypatch.setenv("HF_TOKEN", "hf_MADEUP1")
    words = ("--engine", "exec:./engine", "--env.KEY", "MADEUP2", "--out", "results")
    report = lockstep_json(*SWEEP[:-2], *words, status=CHECK_FAILED)
    assert "$HF_TOKEN" in report["results"][0]["reason"]
    assert "MADEUP" not in everything_stored()


@pytest.mark.parametrize(
    ("words", "placeholder"),
    [
        (("-p", "A private prompt, it's MADEUP,\nand long enough."), "$PROMPT"),
        (("--tokens", "[401, 402, 403, 404, 405, 406]"), "$TOKENS"),
    ],
)
def test_summaries_have_no_prompt_and_no_home_folder(words, placeholder, cblas, monkeypatch):
    home = Path("home/mallory").resolve()
    home.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    library = shutil.copy(cblas("ten_percent"), home)
    flags = ("--backend", "blas", "--blas-library", library, "--out", "results")
    lockstep("sweep", "-m", "synth:tiny", *words, *flags, status=CHECK_FAILED)
    night = ("--from", "results", "--history", "nights", "--out", "night", "--max-explanations", 0)
    lockstep("nightly", *night, status=CHECK_FAILED)
    for file in (
        Path(folder, name)
        for folder in ("results", "night")
        for name in ("summary.md", "junit.xml")
    ):
        text = file.read_text()
        assert placeholder in text
        assert not re.search("MADEUP|401,|mallory", text)


@pytest.mark.parametrize("flags", [(), ("--reproducers",)])
def test_a_night_holds_weights_only_if_asked(flags, install):
    lockstep("convert", "-m", "synth:tiny", "-o", "mine.gguf")
    write_cases(MODEL | {"model": "mine.gguf"}, setups=ON_VENDOR)
    install("right")
    lockstep("golden", "update", "cases.json", "--golden", "goldens")
    install("wrong_from_5")
    words = ("cases.json", "--golden", "goldens", "--history", "nights", *flags)
    changes = lockstep_json("nightly", *words, status=CHECK_FAILED)
    assert change_of(changes, "new_failure", "tiny")["explanation"]["verdict"] == "bug"
    assert bool(list(Path("nights").rglob("*.safetensors"))) == bool(flags)


def wrapped_engine(edit):
    """The numpy engine, with its answers passed through a `sed` command."""
    program = ENGINE.removeprefix("exec:")
    Path("engine").write_text(f'#!/bin/sh\n{program} | sed -u "{edit}"\n')
    Path("engine").chmod(0o755)
    return (*SWEEP[:-1], "exec:./engine")


def test_the_facts_of_an_engine_lose_secrets_and_still_tell_them_apart(monkeypatch):
    facts = r"\"mode\": \"$KEY $HF_TOKEN $PYTHON_VERSION $PWD\", "
    sweep = wrapped_engine(rf"/protocol/s|\"facts\": {{|&{facts}|")
    monkeypatch.setenv("PYTHON_VERSION", "3.11.7")
    keys = set()
    for token in ("hf_MADEUP1", "hf_MADEUP2"):
        monkeypatch.setenv("HF_TOKEN", token)
        frozen = ("--save-case", f"{len(keys)}.json", "--golden", "goldens", "--out", "results")
        report = lockstep_json(*sweep, "--env.KEY", "MADEUP3", *frozen)
        ((key, stated),) = report["environment"]["libraries"].items()
        assert re.fullmatch(rf"secret-\w+ secret-\w+ 3.11.7 {Path.cwd()}", stated["mode"])
        keys.add(key)
    assert len(keys) == 2
    shutil.move("engine", "../engine")
    assert "madeup" not in everything_stored().lower()


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        ("bad: 401, 402, 403, 404, 405, 406.", "bad: [tokens]."),
        ("bad: [ 97 402 403 404  95 406]", "bad: [ [tokens]]"),
        ("shape (1, 2, 3, 4)",) * 2,
    ],
)
def test_token_ids_that_an_engine_quotes_are_left_out(said, stored):
    sweep = wrapped_engine(rf"s|.*protocol.*|{{\"failed\": \"{said}\"}}|")
    assert lockstep_json(*sweep, status=CHECK_FAILED)["results"][0]["reason"].endswith(stored)


def test_a_secret_of_an_older_night_stays_out_of_the_next_ones():
    setups = {"engine": ENGINE, "batch": 4, "env.KEY": ["1", "MADEUP1"]}
    case = (write_cases(MODEL, setups=setups), "--golden", "goldens")
    night = ("nightly", *case, "--history", "nights")
    lockstep("golden", "update", *case)
    lockstep(*night)
    (older,) = Path("nights").glob("2*")
    for path in older.glob("*.json"):
        text = re.sub(r"secret-\w{6}", "MADEUP1", path.read_text())
        path.write_text(re.sub(r'.*"secrets_by_reference".*\n', "", text))
    write_cases(MODEL, setups=setups | {"env.KEY": "1"})
    changes = lockstep_json(*night, status=CHECK_FAILED)
    assert "env.KEY=secret-" in change_of(changes, "coverage_lost", "tiny")["family"]
    shutil.rmtree(older)
    assert "MADEUP" not in everything_stored()


@pytest.mark.parametrize("quote", ["repr", "json.dumps"])
def test_what_an_engine_quotes_with_escapes_is_found(quote, monkeypatch):
    said = f"{quote}([os.environ['MY_KEY'], {{'id': 31337}}])"
    Path("engine").write_text(f"#!/usr/bin/env python3\nimport json, os\nexit({said})\n")
    Path("engine").chmod(0o755)
    monkeypatch.setenv("MY_KEY", "MADEUP\\é9876")
    report = lockstep_json(*SWEEP[:-1], "exec:./engine", status=CHECK_FAILED)
    assert re.search(r"\$MY_KEY., ..id.: \[token\]", report["results"][0]["reason"])


def test_an_address_in_a_tuning_variable_is_no_setting():
    lockstep(*SWEEP, "--env.TORCH_HUB_URL", "https://me:MADEUP@example.invalid", "--out", "results")
    assert "MADEUP" not in everything_stored()


def test_a_variable_that_holds_an_engine_s_name_does_not_rename_its_baseline(monkeypatch):
    libraries = lockstep_json(*SWEEP)["environment"]["libraries"]
    (facts,) = libraries.values()
    monkeypatch.setenv("CONDA_DEFAULT_ENV", facts["library"])
    assert lockstep_json(*SWEEP)["environment"]["libraries"] == libraries
