"""Real vocabularies as llama.cpp's converter wrote them, with that project's own tests."""

import pytest
from program import lockstep_json
from tokenizing import tokenize_all

# The tokens that the model adds before and after a text. llama.cpp's tests leave them out.
FRAMING = {
    "bert-bge": ([101], [102]),
    "command-r": ([5], []),
    "deepseek-coder": ([32013], []),
    "deepseek-llm": ([100000], []),
    "gpt-2": ([], []),
    "llama-bpe": ([128000], []),
    "llama-spm": ([1], []),
    "qwen2": ([], []),
    "starcoder": ([], []),
}


@pytest.mark.parametrize("name", FRAMING)
def test_the_vocabulary_tests_of_llama_cpp_pass(llama_vocabularies, name):
    file = llama_vocabularies / f"ggml-vocab-{name}.gguf"
    texts = file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = file.with_suffix(".gguf.out").read_text().splitlines()
    before, after = FRAMING[name]
    expected = {
        text: [*before, *map(int, line.split()), *after]
        for text, line in zip(texts[:-1], lines, strict=True)
    }
    assert len(expected) > 40
    assert lockstep_json("tokenize", "-m", file, "-p", "")["tokens"] == expected.pop("")
    assert dict(zip(expected, tokenize_all(file, expected), strict=True)) == expected
