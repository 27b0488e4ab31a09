"""Small tokenizers of each family, trained on the spot and spelled as the real ones are."""

import io
import json
from pathlib import Path

import sentencepiece
from texts import TEXTS
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import decoders as decode
from tokenizers import pre_tokenizers as pre

from outside.checkpoint import write_checkpoint
from outside.models import MODELS

ROWS = 1536  # More than any has tokens, as in a padded embedding.
MARK = "▁"
BOS = "<s>"
CONTROLS = [BOS, "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>"]
LETTERS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def cased_words(upper, lower):
    start = r"[^\r\n\p{L}\p{N}]?"
    return f"{start}{upper}*{lower}+{CONTRACTION}|{start}{upper}+{lower}*{CONTRACTION}"


def without_han(letters):
    return letters[:-1] + r"&&[^\p{Han}]]"


PATTERNS = {
    "llama-bpe": rf"{LETTERS}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "qwen2": rf"{LETTERS}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "qwen35": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+"
    rf"|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    rf"|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
    "gpt-4o": rf"{cased_words(UPPER, LOWER)}"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
    "kimi-k2": rf"[\p{{Han}}]+|{cased_words(without_han(UPPER), without_han(LOWER))}"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
        "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
    # None stands for the step Digits.
    "deepseek-coder": [
        "[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
        None,
    ],
}
ALWAYS_MERGED = {"qwen2", "qwen35", "deepseek-v3", "deepseek-coder"}
# The normaliser and the pre-tokenizer of each spelling of SentencePiece.
SPACE_RULES = {
    "prepend": (
        normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]),
        None,
    ),
    "replace": (normalizers.Replace(" ", MARK), None),
    "gemma": (normalizers.Replace(" ", MARK), pre.Split(" ", "merged_with_previous")),
    "metaspace-first": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace-always": (None, pre.Metaspace(prepend_scheme="always", split=False)),
    "metaspace-never": (None, pre.Metaspace(prepend_scheme="never", split=False)),
    "metaspace-split": (None, pre.Metaspace(prepend_scheme="always", split=True)),
}


def with_added_tokens(tokenizer, adds_bos=True):
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in CONTROLS])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<late>")])
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
        )
    return tokenizer


def cutting(patterns):
    """The pre-tokenizer that cuts by a pattern, or by each of a list, and then spells bytes."""
    steps = [
        pre.Split(Regex(pattern), "isolated") if pattern else pre.Digits(individual_digits=True)
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
    ]
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def byte_level(family, merges_around=""):
    """The merges are learnt on uncut text, so that a wrong cut has a token to show it.

    Or they join each letter of `merges_around` with any byte of a longer character.
    """
    tokenizer = Tokenizer(models.BPE(ignore_merges=family not in ALWAYS_MERGED))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1400,
        initial_alphabet=pre.ByteLevel.alphabet(),
        max_token_length=6,
        show_progress=False,
    )
    short = [text for name, text in TEXTS.items() if name != "prose"]
    tokenizer.train_from_iterator([TEXTS["prose"], *short * 9], trainer)
    if merges_around:
        alphabet = sorted(pre.ByteLevel.alphabet())
        high = [byte for byte in alphabet if not byte.isascii()]
        merges = [pair for a in merges_around for b in high for pair in ((a, b), (b, a))]
        ids = {text: at for at, text in enumerate([*alphabet, *map("".join, merges)])}
        tokenizer.model = models.BPE(ids, merges, ignore_merges=family not in ALWAYS_MERGED)
    tokenizer.pre_tokenizer = cutting(PATTERNS[family])
    tokenizer.decoder = decode.ByteLevel()
    if family.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    return with_added_tokens(tokenizer, adds_bos=not family.startswith("qwen"))


def train_sentencepiece(**changes):
    """The bytes of a tokenizer.model, with the options of Llama 2's."""
    options = {
        "model_type": "bpe",
        "vocab_size": 1000,
        "byte_fallback": True,
        "character_coverage": 0.995,
        "split_digits": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "hard_vocab_limit": False,
    }
    model = io.BytesIO()
    lines = "\n".join(TEXTS.values()).replace("\0", "").splitlines()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, minloglevel=2, **options | changes
    )
    return model.getvalue()


def from_sentencepiece(model, spelling):
    """As the Hub's files were made: each cut of a piece is a merge, in the order of the scores."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids = {processor.id_to_piece(token): token for token in range(len(processor))}
    cuts = [(piece[:at], piece[at:]) for piece in ids for at in range(1, len(piece))]
    merges = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
    merges.sort(key=lambda cut: -processor.get_score(ids["".join(cut)]))
    bpe = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    tokenizer.normalizer, tokenizer.pre_tokenizer = SPACE_RULES[spelling]
    steps = [decode.Replace(MARK, " "), decode.ByteFallback(), decode.Fuse()]
    tokenizer.decoder = decode.Sequence(steps)
    return with_added_tokens(tokenizer)


def write_folder(folder, tokenizer, config=MODELS["llama"] | {"vocab_size": ROWS}):
    """A model with a `Tokenizer`, or with the bytes of a tokenizer.model."""
    folder = write_checkpoint(Path(folder), config)
    if isinstance(tokenizer, bytes):
        (folder / "tokenizer.model").write_bytes(tokenizer)
    else:
        tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": BOS, "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))
    return folder
