"""`hf:OWNER/NAME/FILE.gguf` through the real client, against a local hub of one folder."""

import hashlib
import http.server
import json
import threading
import urllib.parse
from pathlib import Path

import pytest
from gguf_files import llama_tensors, write_llama
from program import MACHINE_LACKS, complaint, lockstep, logits_digest
from vocabularies import byte_level, write_folder

TOKENS = [3, 1, 4, 1, 5]
COMMIT = "c0ffee" + "0" * 34
REPOSITORY = Path("repository")


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        status, body = 200, b""
        if "/tree/" in path:
            files = [str(file.relative_to(REPOSITORY)) for file in REPOSITORY.rglob("*.gguf")]
            listing = [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in files]
            body = json.dumps(listing).encode()
        elif (file := REPOSITORY / path.split("/", 5)[-1]).is_file():
            body = file.read_bytes()
        else:
            status = 404
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *words):
        pass


@pytest.fixture(autouse=True)
def hub(workplace, monkeypatch):
    (REPOSITORY / "F32").mkdir(parents=True)
    write_llama(REPOSITORY / "whole.gguf", llama_tensors(9))
    write_llama(REPOSITORY / "F32" / "split.gguf", llama_tensors(9), split_max_tensors=7)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("cache").absolute()))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield
    server.shutdown()
    server.server_close()


def cached():
    return sorted(path.name for path in Path("cache").glob("*/snapshots/**/*.gguf"))


@pytest.mark.parametrize(
    ("file", "count"), [("whole.gguf", 1), ("F32/split-00002-of-00003.gguf", 3)]
)
def test_a_file_is_downloaded_once_with_its_shards_and_nothing_else(file, count, monkeypatch):
    expected = logits_digest(REPOSITORY / "whole.gguf", TOKENS)
    assert logits_digest(f"hf:owner/name/{file}", TOKENS) == expected
    assert len(cached()) == count
    monkeypatch.setenv("LOCKSTEP_PYTHON", "false")
    assert logits_digest(f"hf:owner/name/{file}", TOKENS) == expected


def test_a_revision_is_asked_for_and_a_frozen_case_pins_it(monkeypatch):
    words = ("--tokens", "3,1,4,1,5", "-b", 1, "--save-case", "case.json", "--golden", "goldens")
    lockstep("sweep", "-m", "hf:owner/name@v2/whole.gguf", *words)
    assert [path.name for path in Path("cache").glob("*/refs/*")] == ["v2"]
    assert f"hf:owner/name@{COMMIT}/whole.gguf" in Path("case.json").read_text()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    lockstep("run", "case.json", "--golden", "goldens")


def test_an_interrupted_download_is_completed(monkeypatch):
    model = "hf:owner/name/F32/split-00001-of-00003.gguf"
    expected = logits_digest(model, TOKENS)
    next(Path("cache").glob("*/snapshots/*/F32/split-00003-*")).unlink()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in complaint("logits", "-m", model, "--tokens", 1, status=MACHINE_LACKS)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert logits_digest(model, TOKENS) == expected


def test_a_file_that_the_repository_lacks_is_answered_with_those_it_has():
    assert complaint("logits", "-m", "hf:owner/name/Q4.gguf", "--tokens", 1).endswith(
        "has no Q4.gguf; hf:owner/name/FILE takes F32/split-00001-of-00003.gguf, whole.gguf"
    )


@pytest.mark.parametrize(
    "name", ["owner/name/config.json", "owner/name/../a.gguf", "owner//a.gguf"]
)
def test_a_malformed_name_is_refused(name):
    assert "hf:OWNER/NAME/FILE.gguf" in complaint("logits", "-m", f"hf:{name}", "--tokens", 1)


def test_a_snapshot_is_whole_only_if_its_settings_are_there_or_known_to_be_absent(monkeypatch):
    snapshot = Path("cache/models--owner--name/snapshots", COMMIT)
    snapshot.parent.mkdir(parents=True)
    write_folder(snapshot, byte_level("qwen2"))
    (snapshot / "generation_config.json").unlink(missing_ok=True)
    words = ("logits", "-m", f"hf:owner/name@{COMMIT}", "--tokens", 1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "generation_config.json" in complaint(*words, status=MACHINE_LACKS)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    lockstep(*words)
    monkeypatch.setenv("LOCKSTEP_PYTHON", "false")
    lockstep(*words)
