"""Text on which tokenizers tend to disagree."""

import random

from program import ROOT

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
    "cases": "HTTPServer camelCase McDONALD'S ǅungla ʰello a/b//\n/c '\u017f '\u212a İstanbul",
    "composable": "A\u030a \u212b \u1100\u1161\u11a8 \uac00\u11a7 q\u0307\u0323 >\u0338 \u0958",
    "marked spaces": "▁a ▁▁ b▁ <0x41><0x0A>",
    "leading space": " a",
    "empty": "",
}
# Most disagreements lie where two kinds of text meet.
MIXTURE = "".join(random.Random(0).choices(sorted(set("".join(TEXTS.values()))), k=5000))


def random_texts(words=(), count=400):
    """Scraps of TEXTS, `words`, repeats and any characters, joined at random."""
    rng = random.Random(1)
    samples = [text for text in TEXTS.values() if text]

    def scrap():
        text = rng.choice(samples)
        start = rng.randrange(len(text))
        return text[start : start + rng.choice([1, 2, 5, 20])]

    def any_character():
        code = rng.randrange(rng.choice([0x80, 0x800, 0xD800, 0x20000]))
        return " " if 0xD800 <= code < 0xE000 else chr(code)

    def repeat():
        return rng.choice(" \n\t\r-=a0é好") * rng.choice([2, 3, 17, 40])

    makers = [scrap, scrap, scrap, any_character, repeat, lambda: rng.choice([*words, "'S", " "])]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 30))) for _ in range(count)]


def assigned_characters():
    """Planes 4 to 13 are empty, and the rest of those left out are ideographs or private."""
    codes = [*range(0x3500), *range(0x4DB0, 0x4E10), *range(0x9F90, 0xAD00)]
    codes += [*range(0xD700, 0xD800), *range(0xF8F0, 0x17010), *range(0x18C00, 0x20010)]
    codes += [*range(0x2A6D0, 0x2A710), *range(0x2B730, 0x2B930), *range(0x2CEA0, 0x2CEC0)]
    codes += [*range(0x2EBD0, 0x2EE70), *range(0x2F7F0, 0x2FA30), *range(0x31340, 0x31360)]
    codes += [*range(0x323A0, 0x323C0), *range(0x33470, 0x33490), *range(0xE0000, 0xE0200)]
    return [chr(code) for code in codes]
