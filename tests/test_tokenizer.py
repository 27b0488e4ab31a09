"""Token ids against Hugging Face's `tokenizers`.

The reference is tokenizer.json as it stands: AutoTokenizer would drop SmolLM2's Digits step.
"""

import random
from pathlib import Path

import pytest
from program import ROOT, lockstep, lockstep_json
from tokenizers import Tokenizer

TEXTS = {
    "prose": (ROOT / "cases" / "default.txt").read_text(encoding="utf-8"),
    "contractions": "I'm sure they'd've said it's 'fine', we'll see; DON'T, O'Brien's, 'tis.",
    "code": 'for (int i=0; i<n; ++i) {\n\tx[i] += y->z*0x1F; // "q"\n}\n\ndef f(a_b):\n    pass\n',
    "digits": "1 12 123 1234 12345 3.14159 1,000,000 -7e10 a1b22  42\n\n2024-01-31 ٣٤٥ ½ x² Ⅷ",
    "whitespace": " a  b   c\t\td \n e\n\nf\n\n\n\r\n g\u00a0\u00a0h\u3000i\u2028j" + " " * 70,
    "only whitespace": " \n\n  \t ",
    "cjk": "数值漂移很小。浮動小数点の丸め、カタカナとひらがな。한국어 문장입니다 𠮷野家",
    "accents": "café cafe\u0301 naïve Ångström straße Привет ελληνικά नमस्ते مرحبا",
    "emoji": "ok 👍🏽 👩\u200d👩\u200d👧 🇯🇵🇧🇷 ❤\ufe0f 1\ufe0f\u20e3 🙂🙂🙂x",
    "special tokens": "<|im_start|>user\nHi <|im_end|>\n<|endoftext|><|endoftext|> a<|endoftext|>",
    "broken special tokens": "<|endoftext| <|im_start <<|endoftext|>> <|ENDOFTEXT|>",
    "controls": "a\x00b\x1b[0m\x7f\u0085\u200b\ufeffc",
    "empty": "",
}
# Most disagreements lie where two kinds of text meet.
MIXTURE = "".join(random.Random(0).choices(sorted(set("".join(TEXTS.values()))), k=5000))


@pytest.fixture(scope="module")
def reference(real_model):
    return Tokenizer.from_file(str(real_model / "tokenizer.json"))


@pytest.fixture(scope="module", params=["folder", "gguf"])
def model(request, real_model, tmp_path_factory):
    if request.param == "folder":
        yield real_model
        return
    file = tmp_path_factory.mktemp("converted") / "model.gguf"
    lockstep("convert", "-m", real_model, "--type", "q4_0", "-o", file)
    yield file
    file.unlink()


@pytest.mark.parametrize("text", [*TEXTS.values(), MIXTURE], ids=[*TEXTS, "mixture"])
def test_ids_equal_the_reference(model, reference, text):
    Path("text.txt").write_bytes(text.encode())
    tokens = lockstep_json("tokenize", "-m", model, "-f", "text.txt")["tokens"]
    assert tokens == reference.encode(text).ids


def test_a_hub_name_and_a_prompt_give_the_same_ids(real_model, reference):
    name = real_model.parent.parent.name.removeprefix("models--").replace("--", "/")
    tokens = lockstep_json("tokenize", "-m", f"hf:{name}", "-p", TEXTS["digits"])["tokens"]
    assert tokens == reference.encode(TEXTS["digits"]).ids
