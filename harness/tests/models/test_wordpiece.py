"""BERT's tokenizer against `tokenizers` and transformers."""

import itertools
import json
from pathlib import Path

import pytest
from gguf_files import read_keys
from huggingface_hub import hf_hub_download
from program import complaint, lockstep
from texts import MIXTURE, TEXTS, assigned_characters, random_texts
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from tokenizing import assert_ids, converted, model_for, tokenize_all

UNCASED, CASED = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
SPECIAL = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]  # Not at the ids that BERT has them.
WORDS = [*SPECIAL, "[cls]", "##", "##ing", "▁", "a" * 99, "ΔΣ", "\ufffd", "Tea", "COVID", "<x>"]
ALL_TEXTS = [*TEXTS.values(), MIXTURE, *random_texts(WORDS), "a" * 100, "a" * 101, "é" * 100]


def download(name, *files):
    try:
        return [hf_hub_download(name, file) for file in files]
    except Exception as error:  # As in `real_model`, transport errors share no base class.
        pytest.skip(f"cannot download {name}: {error}")


def ids_of(reference):
    reference.no_padding()
    reference.no_truncation()
    return lambda text: reference.encode(text).ids


def spelling_out(characters, longest_word=100, **options):
    """Has a token for each of the characters, at a word's start and inside it."""
    pieces = [*SPECIAL, *characters, *(f"##{one}" for one in characters), "tea", "##ea"]
    vocab = {piece: token for token, piece in enumerate(pieces)}
    model = models.WordPiece(vocab, unk_token="[UNK]", max_input_chars_per_word=longest_word)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.BertNormalizer(**options)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def small(**options):
    return spelling_out(sorted(set(MIXTURE.lower() + "ΔΣδ\u03c3T")), **options)


def folder_of(tokenizer):
    folder = model_for(tokenizer.get_vocab_size() + 3)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def by_transformers(folder, **config):
    from transformers import BertTokenizer

    path = folder / "tokenizer_config.json"
    stated = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(stated | {"tokenizer_class": "BertTokenizer"} | config))
    return BertTokenizer.from_pretrained(folder).encode


@pytest.mark.parametrize("name", [UNCASED, CASED, MULTILINGUAL, "intfloat/e5-small-v2"])
def test_real_vocabularies_give_the_ids_of_tokenizers(name):
    files = download(name, "tokenizer.json", "tokenizer_config.json")
    reference = Tokenizer.from_file(files[0])
    folder = model_for(reference.get_vocab_size(), files)
    for model in (folder, converted(folder)):
        assert_ids(model, ALL_TEXTS, ids_of(reference))


@pytest.mark.parametrize(
    ("name", "config"),
    [(UNCASED, {}), (CASED, {}), (CASED, {"strip_accents": True, "tokenize_chinese_chars": False})],
)
def test_vocab_txt_serves_without_tokenizer_json(name, config):
    folder = model_for(30600, download(name, "vocab.txt", "tokenizer_config.json"))
    lines = (folder / "vocab.txt").read_bytes().count(b"\n")
    (folder / "added_tokens.json").write_text(json.dumps({"covid": lines}))
    encode = by_transformers(folder, **config)
    for model in (folder, converted(folder)):
        assert_ids(model, ALL_TEXTS, encode)


def test_tokenizer_config_overrules_the_normalizer_as_in_transformers():
    folder = model_for(30522, download(UNCASED, "tokenizer.json"))
    assert_ids(folder, ALL_TEXTS[:20], by_transformers(folder, do_lower_case=False))
    lockstep("convert", "-m", folder, "-o", "model.gguf")
    assert not read_keys("model.gguf")["tokenizer.ggml.normalizer.lowercase"]


@pytest.mark.parametrize("flags", [*itertools.product([False, True], repeat=4)], ids=str)
def test_each_option_of_the_normalizer_counts(flags):
    names = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    reference = small(**dict(zip(names, flags, strict=True)))
    assert_ids(converted(folder_of(reference)), ALL_TEXTS, ids_of(reference))


@pytest.mark.parametrize("lowercase", [False, True])
def test_all_of_unicode_is_normalised_and_cut_alike(lowercase):
    characters = assigned_characters()
    reference = spelling_out(characters, lowercase=lowercase)
    texts = [
        "".join(f"a{one}a \U0001d16d{one}\U0001d165 " for one in characters[first : first + 16])
        for first in range(0, len(characters), 16)
    ]
    assert_ids(folder_of(reference), texts, ids_of(reference))


def test_added_tokens_a_word_limit_and_no_framing():
    reference = small(longest_word=7)
    reference.post_processor = None
    raw = [AddedToken(text, normalized=False) for text in ("tea", "<x>", "covid")]
    reference.add_tokens([*raw, "Café", "ing"])
    texts = [f"a {text}" for text in ALL_TEXTS]
    assert_ids(converted(folder_of(reference)), texts, ids_of(reference))


def test_a_folder_converts_to_the_tokens_that_llama_cpp_has(llama_vocabularies):
    """BGE has the vocabulary of all uncased BERTs."""
    ours = read_keys(converted(model_for(30522, download(UNCASED, "tokenizer.json"))))
    theirs = read_keys(llama_vocabularies / "ggml-vocab-bert-bge.gguf")
    same = ["model", "tokens", "token_type", "token_type_count"]
    same += [f"{role}_token_id" for role in ("unknown", "seperator", "padding", "mask")]
    for our_key, their_key in [*zip(same, same, strict=True), ("bos_token_id", "cls_token_id")]:
        expected = theirs[f"tokenizer.ggml.{their_key}"]
        if our_key == "tokens":  # The converter has marked these too since that file was made.
            expected = [f"▁{one}" if one.startswith("[unused") else one for one in expected]
        assert ours[f"tokenizer.ggml.{our_key}"] == expected, our_key


def test_a_text_that_begins_with_cls_gets_another():
    assert tokenize_all(folder_of(small()), ["[CLS]"]) == [[1, 1, 2]]


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("model", {"continuing_subword_prefix": "@@"}, "continuing_subword_prefix"),
        ("model", {"unk_token": "<unk>"}, "unk_token: it is not in the vocabulary"),
        ("model", {"vocab": {"[PAD]": 0, "##▁a": 1}}, "from the start of a word"),
        ("normalizer", {"type": "NFKC"}, "NFKC"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
    ],
)
def test_what_would_give_other_ids_is_refused(part, change, cause):
    path = folder_of(small()) / "tokenizer.json"
    document = json.loads(path.read_text()) | {"added_tokens": []}
    path.write_text(json.dumps(document | {part: document[part] | change}))
    assert cause in complaint("tokenize", "-m", path.parent, "-p", "a")


@pytest.mark.parametrize(
    ("kind", "lines", "cause"),
    [
        ("BertJapaneseTokenizer", SPECIAL, "only BERT's tokenizer"),
        ("BertTokenizerFast", ["[UNK]", "[CLS]"], "there is no sep_token"),
        ("BertTokenizer", list("abcdefghi"), "9 tokens are more than"),
    ],
)
def test_a_vocab_txt_that_is_not_berts_is_refused(kind, lines, cause):
    folder = model_for(8)
    Path(folder, "vocab.txt").write_text("\r\n".join(lines))
    Path(folder, "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    assert cause in complaint("tokenize", "-m", folder, "-p", "a")
