"""Kimi's tiktoken.model, against the tokenizer that transformers makes of the same ranks."""

import base64
import json
import random

import pytest
import vocabularies
from gguf_files import read_keys
from program import complaint
from texts import MIXTURE, TEXTS, random_texts
from tokenizing import assert_ids, converted, model_for

KIMI = {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}}
BYTES = [bytes([byte]) for byte in range(256)]


def lines_of(tokens):
    return [f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens)]


def write_folder(lines, config=KIMI, rows=2000):
    folder = model_for(rows)
    (folder / "tiktoken.model").write_text("\n".join(lines) + "\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def trained_tokens():
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocab = vocabularies.byte_level("kimi-k2").get_vocab(with_added_tokens=False)
    return [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)]


def reference_of(tokens, special=()):
    """It has a merge for every cut of a token, as tiktoken joins any two neighbours."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter = TikTokenConverter(None, vocabularies.PATTERNS["kimi-k2"], False, special)
    converter.load_tiktoken_bpe = lambda _: {token: rank for rank, token in enumerate(tokens)}
    tokenizer = converter.converted()
    return lambda text: tokenizer.encode(text).ids


def test_ids_are_those_of_the_ranks_and_the_named_tokens():
    tokens = trained_tokens()
    first = len(tokens)
    special = ["[BOS]", "[EOS]", f"<|reserved_token_{first + 2}|>", "<|im_end|>"]
    named = {str(first + at): {"content": special[at]} for at in (0, 1, 3)}
    config = KIMI | {"added_tokens_decoder": named, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    folder = write_folder(lines_of(tokens), config)
    # The last is too long for the stack of PCRE2's compiled code.
    texts = [*TEXTS.values(), MIXTURE, *random_texts([*special, "漢字"]), "Tea" + "the" * 30_000]
    for model in (folder, converted(folder)):
        assert_ids(model, texts, reference_of(tokens, special))
    keys = read_keys(model)
    assert keys["tokenizer.ggml.pre"] == "kimi-k2"
    assert keys["tokenizer.ggml.eos_token_id"] == first + 1
    assert keys["tokenizer.ggml.token_type"] == [1] * first + [3] * 256 + [5] * (1744 - first)


def test_a_token_may_have_a_lower_rank_than_its_parts():
    tokens = [*BYTES, b"abcd", b"abc", b"cd", b"bc", b"dab", b"aaa", b"da"]
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcd", k=rng.randint(1, 12))) for _ in range(2000)]
    assert_ids(write_folder(lines_of(tokens)), texts, reference_of(tokens))


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (lines_of(BYTES), {"config": {}}, "only Kimi's is supported"),
        (lines_of(BYTES), {"rows": 100}, "256 tokens are more than"),
        (lines_of(BYTES[:-1]), {}, "no token for byte 0xff"),
        (lines_of([*BYTES, b"a"]), {}, "ranks 97 and 256 have the same bytes"),
        ([*lines_of(BYTES), "YWI= 3"], {}, "rank 3 is repeated"),
        ([*lines_of(BYTES), "YW*= 256"], {}, 'in base64 and its rank, got "YW*= 256"'),
        ([*lines_of(BYTES), "YWI="], {}, 'in base64 and its rank, got "YWI="'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(lines, options, cause):
    said = complaint("tokenize", "-m", write_folder(lines, **options), "-p", "a")
    assert "tiktoken.model" in said
    assert cause in said
