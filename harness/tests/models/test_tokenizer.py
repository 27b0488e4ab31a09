"""Token ids against Hugging Face's `tokenizers`.

The reference is tokenizer.json as it stands: AutoTokenizer would drop SmolLM2's Digits step.
"""

from pathlib import Path

import pytest
from program import lockstep, lockstep_json
from texts import MIXTURE, TEXTS
from tokenizers import Tokenizer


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
    tokens = lockstep_json("tokenize", "-m", model, "-f", "text.txt", "--raw-text")["tokens"]
    assert tokens == reference.encode(text).ids


def test_a_hub_name_and_a_prompt_give_the_same_ids(real_model, reference):
    name = real_model.parent.parent.name.removeprefix("models--").replace("--", "/")
    tokens = lockstep_json("tokenize", "-m", f"hf:{name}", "-p", TEXTS["digits"])["tokens"]
    assert tokens == reference.encode(TEXTS["digits"]).ids
