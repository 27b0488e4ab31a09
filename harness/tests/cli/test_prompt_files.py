"""`-f prompts.jsonl` gives a sequence for each line."""

import json
from pathlib import Path

import numpy as np
import pytest
from planted import engine_words
from program import (
    CHECK_FAILED,
    complaint,
    distinct,
    explain,
    lockstep,
    lockstep_json,
    logits,
    token_list,
    write_cases,
)

TINY = ("-m", "synth:tiny")
FILE = (*TINY, "-f", "prompts.jsonl")
# The longest comes last, so that a session which was sized by the first would be too small.
SEQUENCES = [[5, 6, 7], [9], [1, 2, 3, 4], list(range(20, 90))]


def write_lines(*lines):
    Path("prompts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture(autouse=True)
def prompts(workplace):
    write_lines(*({"tokens": tokens} for tokens in SEQUENCES))


def tokens_of(*words):
    return lockstep_json("tokenize", *words)["tokens"]


def test_each_form_of_a_line():
    lines = ["the tea", {"prompt": "is hot", "id": 7}, {"text": "two\nlines"}, {"tokens": [3]}, [4]]
    text = "\r\n\r\n".join(map(json.dumps, lines))
    Path("prompts.jsonl").write_bytes(text.encode("utf-8-sig"))
    expected = [tokens_of(*TINY, "-p", text) for text in ("the tea", "is hot", "two\nlines")]
    assert lockstep_json("tokenize", *FILE)["sequences"] == [*expected, [3], [4]]


def test_raw_text_and_a_case_with_text_read_it_as_plain_text():
    expected = tokens_of(*TINY, "-p", Path("prompts.jsonl").read_text())
    assert tokens_of(*FILE, "--raw-text") == expected
    case = {"name": "plain", "model": "synth:tiny", "text": "prompts.jsonl", "chunk": 8}
    report = lockstep_json("run", write_cases(case, setups={"backend": "cpu", "batch": 8}))
    assert report["results"][0]["input"]["tokens"] == len(expected) // 8 * 8


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"question": "why"}', "--raw-text"),
        ('{"messages": []}', "chat template"),
        ('{"tokens": [1, -2]}', "a token id"),
        ('{"tokens": [100000]}', "100000"),
        ('{"tokens": []}', "no tokens"),
        ("plain words", "line 2: column 1: not valid JSON"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    Path("prompts.jsonl").write_text(f'"fine"\n{line}\n')
    message = complaint("logits", *FILE)
    assert "prompts.jsonl: line 2" in message
    assert cause in message.replace(",", "")


def test_logits_are_those_of_each_sequence_alone():
    printed = lockstep_json("logits", *FILE, "-o", "all.npy")
    assert printed["lengths"] == list(map(len, SEQUENCES))
    expected = np.concatenate([logits("synth:tiny", tokens) for tokens in SEQUENCES])
    assert np.array_equal(np.load("all.npy"), expected)


@pytest.mark.parametrize("batch", [1, 20, 512])
def test_perplexity_scores_every_prediction(batch):
    losses = []
    for tokens in SEQUENCES:
        rows = logits("synth:tiny", tokens).astype(np.float64)[:-1]
        losses += list(np.log(np.exp(rows).sum(1)) - rows[range(len(rows)), tokens[1:]])
    printed = lockstep_json("perplexity", *FILE, "-b", batch)
    (result,) = lockstep_json("sweep", *FILE, "-b", batch)["results"]
    assert printed["predictions"] == result["perplexity"]["predictions"] == len(losses)
    for value in (printed["ppl"], result["perplexity"]["value"]):
        assert value == pytest.approx(np.exp(np.mean(losses)), rel=1e-9)


def test_chunks_and_their_size_cut_the_lines():
    assert lockstep_json("perplexity", *FILE, "--chunks", 3, "-c", 3)["predictions"] == 4


def test_generate_continues_each():
    alone = [
        lockstep_json("generate", *TINY, "--tokens", token_list(tokens), "-n", 3)
        for tokens in SEQUENCES
    ]
    assert lockstep_json("generate", *FILE, "-n", 3)["sequences"] == alone


def test_gradients_and_traces_have_each():
    write_lines(*SEQUENCES[2:])
    assert lockstep_json("gradients", *FILE, "--type", "f32")["sequences"] == 2
    assert lockstep_json("trace", *FILE, "-o", "trace.st")["tokens"] == 74


def test_a_frozen_sweep_notices_where_its_lines_part(without_pages):
    frozen = ("case.json", "--golden", "goldens")
    report = lockstep_json("sweep", *FILE, "--backend", "cpu", "--save-case", *frozen)
    assert len(distinct(report["results"], "digest")) == 1
    lockstep("run", *frozen)
    write_lines(*SEQUENCES[:2], [1, 2, 3, 4, 20], SEQUENCES[3][1:])
    assert "tokens" in lockstep("run", *frozen, status=CHECK_FAILED).stdout


def test_a_fault_in_the_last_line_is_found():
    words = (*FILE, *engine_words("layers", fault="one-token", layer=1, position=40))
    assert "position 40" in lockstep("sweep", *words, "-b", "1,78", status=CHECK_FAILED).stdout
    found = explain(*words, "--a", "batch=1", "--b", "batch=78", status=CHECK_FAILED)
    assert (found["cause"]["layer"], found["cause"]["position"]) == (1, 40)


@pytest.mark.parametrize("access", ["logits", "layers", "nodes"])
def test_the_longest_line_is_checked_wherever_it_stands(access):
    write_lines(*[list(range(30))] * 20, list(range(90)), [5, 6, 7])
    words = (*FILE, *engine_words(access, fault="one-token", layer=1, position=40))
    assert "(chunk 21)" in lockstep("sweep", *words, "-b", 16, status=CHECK_FAILED).stdout
    found = explain(*words, "--a", "batch=1", "--b", "batch=16", status=CHECK_FAILED)
    assert found["cause"]["position"] == 40


def test_a_mask_removes_the_padding():
    write_lines({"input_ids": [0, 0, 5, 6], "attention_mask": [0, 0, 1, 1]})
    assert lockstep_json("tokenize", *FILE)["sequences"] == [[5, 6]]


def test_more_lines_than_share_a_cache():
    sequences = [[line % 200, 7] for line in range(300)]
    write_lines(*sequences)
    lockstep("logits", *FILE, "-o", "all.npy")
    assert np.array_equal(np.load("all.npy")[-2:], logits("synth:tiny", sequences[-1]))
    assert lockstep_json("trace", *FILE, "-o", "trace.st")["tokens"] == 600
    assert explain(*FILE, "--a", "batch=1", "--b", "batch=1024")["verdict"] == "identical"


def test_a_line_that_is_too_long_is_named():
    write_lines([1, 2], [3] * 100_000)
    assert "line 2 (-c cuts each prompt)" in complaint("perplexity", *FILE)
