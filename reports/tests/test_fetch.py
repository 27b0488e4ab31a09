import fnmatch
import json
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors

from lockstep import fetch


class FakeHub:
    """Stands in for snapshot_download, matching patterns as it does."""

    def __init__(self, folder):
        self.folder = folder
        self.files = {}
        self.error = None
        self.revisions = []
        self.bars_disabled = False

    def download(self, model, *, revision, allow_patterns):
        self.revisions.append(revision)
        if self.error:
            raise self.error
        for name, text in self.files.items():
            if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_text(text)
        return str(self.folder)

    def lack(self, model, name, *, revision):
        raise http_error(errors.EntryNotFoundError, 404)

    def disable_bars(self):
        self.bars_disabled = True

    def downloaded(self):
        return {str(path.relative_to(self.folder)) for path in self.folder.rglob("*")}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = FakeHub(tmp_path / "snapshots" / "c0ffee")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.lack)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda model: list(hub.files))
    monkeypatch.setattr(fetch, "disable_progress_bars", hub.disable_bars)
    return hub


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}})


def http_error(kind, status):
    # The constructor is bypassed because its arguments differ between versions of the hub.
    error = kind.__new__(kind)
    error.args = (f"{status} Error.\n\nA long explanation.",)
    error.response = SimpleNamespace(status_code=status)
    return error


def wrapped(cause):
    error = errors.LocalEntryNotFoundError("Cannot find the snapshot.\nCheck your connection.")
    error.__cause__ = cause
    return error


def test_downloads_only_what_the_engine_reads(hub, capsys):
    wanted = {"config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"}
    others = {"pytorch_model.bin", "onnx/config.json", "onnx/model.safetensors", "README.md"}
    hub.files = dict.fromkeys(wanted | others, "")

    assert fetch.main(["owner/name"]) == 0
    assert hub.downloaded() == wanted
    assert capsys.readouterr() == (f"{hub.folder}\n", "")


def test_takes_the_shards_that_the_index_names_from_the_same_commit(hub):
    shards = ["model-00001-of-00002.safetensors", "part[2].safetensors"]
    hub.files = dict.fromkeys(["config.json", "consolidated.safetensors", *shards], "")
    hub.files[fetch.INDEX] = index_of(*shards, shards[0])

    assert fetch.main(["owner/name"]) == 0
    assert hub.downloaded() == {"config.json", fetch.INDEX, *shards}
    assert hub.revisions == [None, "c0ffee", "c0ffee"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"model.gguf": ""}, "has no config.json; hf:owner/name/FILE takes model.gguf"),
        ({"config.json": "", "pytorch_model.bin": ""}, "neither model.safetensors nor"),
        ({"config.json": "", fetch.INDEX: "{"}, "expected a weight_map"),
        ({"config.json": "", fetch.INDEX: index_of()}, "is empty"),
        ({"config.json": "", fetch.INDEX: index_of("a/b.safetensors")}, "top-level"),
        ({"config.json": "", fetch.INDEX: index_of("a.safetensors")}, "names a.safetensors"),
    ],
)
def test_a_repository_that_the_engine_cannot_read_is_bad_input(hub, capsys, files, cause):
    hub.files = files
    assert fetch.main(["owner/name"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (http_error(errors.RepositoryNotFoundError, 401), 2, "no such model"),
        (http_error(errors.GatedRepoError, 403), 2, "gated"),
        (wrapped(http_error(errors.HfHubHTTPError, 403)), 2, "HTTP 403"),
        (errors.HFValidationError("bad"), 2, "not a valid name"),
        (wrapped(ConnectionError("no route")), 3, "unreachable (no route)"),
        (wrapped(http_error(errors.HfHubHTTPError, 503)), 3, "unreachable (503 Error.)"),
        (wrapped(errors.OfflineModeIsEnabled()), 3, "HF_HUB_OFFLINE"),
        (TimeoutError(), 3, "failed (TimeoutError)"),
        (OSError(28, "No space left on device"), 3, "No space left"),
    ],
)
def test_a_failed_download_is_one_line(hub, capsys, error, status, cause):
    hub.error = error
    assert fetch.main(["owner/name"]) == status
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("error: hf:owner/name: ")
    assert err.count("\n") == 1
    assert cause in err


@pytest.mark.parametrize(
    "name", ["", "gpt2", "a/b/c", "a/", "a b/c", "a/b/../c.gguf", "a/b//c.gguf"]
)
def test_a_malformed_name_never_reaches_the_hub(hub, capsys, name):
    assert fetch.main([name]) == 2
    assert "expected hf:OWNER/NAME" in capsys.readouterr().err
    assert hub.revisions == []


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_bars_need_a_terminal(hub, monkeypatch, terminal):
    hub.files = {"config.json": "", "model.safetensors": ""}
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert fetch.main(["owner/name"]) == 0
    assert hub.bars_disabled != terminal
