"""Texts and case files as people save them."""

import codecs
import json
import shlex
import subprocess
from pathlib import Path

import pytest
from program import (
    CHECK_FAILED,
    MATMUL,
    complaint,
    distinct,
    lockstep,
    lockstep_json,
    read_results,
    results_of,
    timeless,
    write_cases,
)

TEXT = "Déjà vu: the tea is hot. 🍵\n\nA lone\rreturn stays, and so does the end.\n" * 2
WINDOWS = TEXT.replace("\n", "\r\n")

# The bytes, and what the note must say of them.
FORMS = {
    "bom": (codecs.BOM_UTF8 + TEXT.encode(), "byte order mark"),
    "crlf": (WINDOWS.encode(), "CRLF"),
    "notepad": (codecs.BOM_UTF8 + WINDOWS.encode(), "byte order mark and read CRLF"),
    "utf-16-le": (codecs.BOM_UTF16_LE + WINDOWS.encode("utf-16-le"), "UTF-16 and read CRLF"),
    "utf-16-be": (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "UTF-16"),
}
OTHER_ENCODINGS = {
    "windows-1252": ("tea\ncafé\n".encode("cp1252"), "line 2 has the byte 0xE9"),
    "utf-16 without a mark": ("tea".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    "utf-32": (codecs.BOM_UTF32_LE + TEXT.encode("utf-32-le"), "UTF-32"),
    "half a utf-16 pair": (codecs.BOM_UTF16_LE + "a🍵".encode("utf-16-le")[:-2], "at byte 4"),
    "half a utf-8 character": ("tea 🍵".encode()[:-1], "cut short"),
}
TINY = ("-m", "synth:tiny")


def tokens_of(*words):
    done = lockstep("tokenize", *TINY, *words, "--json")
    return json.loads(done.stdout)["tokens"], done.stderr


def tokens_digest(report):
    (digest,) = {result["input"]["tokens_digest"] for result in report["results"]}
    return digest


@pytest.mark.parametrize("form", FORMS)
def test_a_text_has_the_clean_files_tokens_and_a_note(form):
    content, change = FORMS[form]
    Path("saved.txt").write_bytes(content)
    Path("clean.txt").write_bytes(TEXT.encode())
    tokens, note = tokens_of("-f", "saved.txt")
    assert (tokens, "") == tokens_of("-f", "clean.txt") == tokens_of("-p", TEXT)
    assert note.startswith("note: saved.txt: ")
    assert change in note
    assert note.count("\n") == 1


def test_raw_text_keeps_the_bytes():
    Path("saved.txt").write_bytes(FORMS["notepad"][0])
    assert tokens_of("-f", "saved.txt", "--raw-text") == tokens_of("-p", "\ufeff" + WINDOWS)
    assert "--file" in complaint("tokenize", *TINY, "-p", "tea", "--raw-text")


@pytest.mark.parametrize("encoding", OTHER_ENCODINGS)
def test_another_encoding_is_named(encoding):
    content, cause = OTHER_ENCODINGS[encoding]
    Path("saved.txt").write_bytes(content)
    line = complaint("tokenize", *TINY, "-f", "saved.txt")
    assert line.startswith("error: saved.txt: ")
    assert cause in line


def test_a_frozen_case_remembers_how_its_text_was_read():
    Path("saved.txt").write_bytes(FORMS["notepad"][0])
    sweep = ("sweep", *TINY, "-f", "saved.txt", "-c", 16, "-b", 16, "--backend", "cpu")
    digests = set()
    for flags in ((), ("--raw-text",)):
        case = f"case{len(flags)}.json"
        swept = lockstep_json(*sweep, *flags, "--save-case", case, "--golden", case + ".goldens")
        again = lockstep_json("run", case, "--golden", case + ".goldens")
        assert tokens_digest(again) == tokens_digest(swept)
        digests.add(tokens_digest(swept))
    assert len(digests) == 2


def test_a_case_file_may_have_a_mark_crlf_comments_and_capitals():
    case = MATMUL | {"parameters": {"type": "q4_0", "rows": 17, "width": 64}}
    clean = json.dumps(json.loads(write_cases(case).read_text()), indent=1)
    saved = "// Mine.\n" + clean.replace("q4_0", "Q4_0").replace('"op"', '/* which */ "op"')
    Path("saved.json").write_bytes(codecs.BOM_UTF8 + saved.replace("\n", "\r\n").encode())
    reports = [lockstep_json("run", name) for name in ("cases.json", "saved.json")]
    assert len(distinct(reports[0]["results"] + reports[1]["results"], "digest")) == 1


def test_paths_with_spaces_and_accents_work_and_are_replayed(cblas):
    folder = Path("mes données")
    folder.mkdir()
    lockstep("convert", *TINY, "-o", folder / "modèle d'été.gguf")
    (folder / "thé chaud.txt").write_text(TEXT)
    case = {"model": "modèle d'été.gguf", "text": "thé chaud.txt", "chunk": 16, "chunks": 1}
    setups = {"backend": "blas", "blas-library": str(cblas("dropped_tail")), "batch": 16}
    path = write_cases(case, path=folder / "cas n° 1.json", setups=setups)
    lockstep("run", path, "--out", folder / "résultats", status=CHECK_FAILED)
    assert "thé chaud.txt" in (folder / "résultats" / "index.html").read_text()
    (failure,) = results_of(read_results(folder / "résultats"), status="failed")
    lockstep(*shlex.split(failure["replay"])[1:], status=CHECK_FAILED)


def test_nothing_depends_on_the_locale(monkeypatch):
    """Turkish has decimal commas, and a capital I whose small letter is no i."""
    turkish = "tr_TR.ISO-8859-9"
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", f"./{turkish}"], check=True)
    monkeypatch.setenv("LOCPATH", str(Path.cwd()))
    Path("thé.txt").write_text(TEXT)
    sweep = ("sweep", "-m", "synth:tiny-qwen3", "--type", "IQ4_NL", "-f", "thé.txt", "-c", 16)
    sweep += ("--chunks", 1, "-b", "1,16", "--backend", "cpu,blas", "--limit", "kl=0.5")
    seen = []
    for locale, half in (("C.UTF-8", b"0.5"), (turkish, b"0,5")):
        monkeypatch.setenv("LC_ALL", locale)
        assert subprocess.check_output(["printf", "%.1f", "5e-1"]) == half
        lockstep(*sweep, "--out", f"résultats {locale}")
        assert "iq4_nl" in Path(f"résultats {locale}", "index.html").read_text()
        assert "thé.txt" in Path(f"résultats {locale}", "results.json").read_text()
        seen.append(timeless(read_results(f"résultats {locale}")))
    assert seen[0] == seen[1]
