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
