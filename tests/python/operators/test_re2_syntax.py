"""Patterns mean what they do to RE2, which ONNX names, and which ONNX Runtime uses."""

import os

import numpy as np
import onnxruntime
import pytest
from support import check_op, fails_op, make_model, node, run

KELVIN, LONG_S, MICRO, UNASSIGNED = "\u212a", "\u017f", "\u00b5", "\u0378"


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (r"\p{Han}+", ["漢字"], ["漢。"]),
        (r"[\P{Katakana}]\p{^Yi}", ["ー。"], ["カa"]),
        (r"\s[\s]", ["\t ", "\f\r"], ["\v ", " \v"]),
        (r"\S[\S]", ["\v\v"], ["a "]),
        (r"\v[\t-\v]", ["\v\n"], ["\n\n", "\x85\n"]),
        (r"[\w-.]+", ["a-b.c"], ["a b"]),
        (r"[a-c-e][[:digit:]-z]", ["--", "ez"], ["d1", "aa"]),
        (r"[:alpha:][[.a.]", [":[", "l."], ["za"]),
        (r"\pC", ["\0"], [UNASSIGNED]),
        (r"(?i)\w[[:upper:]]", [KELVIN + LONG_S], ["éa"]),
        (r"(?i)[\W\d]", ["é", "1"], [KELVIN, "k"]),
        (r"(?i:\p{Lu}\p{Greek})\p{Lu}", [f"é{MICRO}A"], [f"ĸ{MICRO}A", f"é{MICRO}a"]),
        (r"(?m)a\n^", ["a\n"], ["a"]),
        (r"a{01}b{,2}", ["a{01}b{,2}"], ["ab"]),
        ("()" * 12 + r"\12", ["\n"], [""]),
        (r"^*a\b+$?", ["a"], ["aa"]),
        (r"(?P<1st>a)(?<2nd>\Q\s[\E)", [r"a\s["], ["a ["]),
        (r"[^\x{D800}-\x{DFFF}]", ["a"], [""]),
    ],
)
def test_where_re2_differs_from_pcre2(pattern, matching, others):
    expected = [True] * len(matching) + [False] * len(others)
    texts = np.array(matching + others, object)
    check_op("RegexFullMatch", [texts], expected, pattern=pattern)


def test_tokens_follow_re2_too():
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [r"\s"]}
    check_op("com.microsoft.Tokenizer", [["a\vb c"]], [["a\vb", "c"]], **attributes)


def test_errors_point_into_the_pattern_as_it_was_given():
    fails_op("invalid at byte 4", "RegexFullMatch", [["a"]], pattern=r"\s\s\p{Elvish}a")
    fails_op("more than 32", "RegexFullMatch", [["a"]], pattern="(?i)" + r"\p{Lt}" * 33)
    fails_op("past the limit", "RegexFullMatch", [["a"]], pattern="a" * 200_000)


CHARACTERS = [*"akKsS1_ -.:=[]^{},\t\n\v\f\r\0éÉßĸǅαΙ漢。ーカ\x85\xa0\u0345\U0001f600"]
CHARACTERS += [KELVIN, LONG_S, MICRO, UNASSIGNED]
PROPERTIES = [
    "L",
    "Lu",
    "Ll",
    "Lt",
    "M",
    "N",
    "C",
    "Z",
    "P",
    "Han",
    "Greek",
    "Latin",
    "Common",
    "Inherited",
    "Katakana",
    "Any",
    "^Lu",
    "^Han",
]
SETS = [rf"\{letter}" for letter in "dswDSW"] * 4 + [r"\pL", r"\PN"]
SETS += [rf"\{letter}{{{name}}}" for letter in "pP" for name in PROPERTIES]
POSIX = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
POSIX = [f"[:{sign}{name}:]" for name in POSIX.split() for sign in ("", "^")]
ESCAPES = [
    r"\v",
    r"\n",
    r"\t",
    r"\f",
    r"\-",
    r"\]",
    r"\[",
    r"\.",
    r"\_",
    r"\x4b",
    r"\x{17f}",
    r"\12",
    r"\0",
    r"\113",
]
OTHERS = [
    r".",
    r"^",
    r"$",
    r"\b",
    r"\B",
    r"\A",
    r"\z",
    r"|",
    r"(?i)k",
    r"(?-i)k",
    r"(?m)^",
    r"(?s).",
    r"(?U)a",
    r"\Q[\E",
]
COUNTS = [""] * 12 + ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{1,}", "{,2}", "{01}", "{1"]


def random_pattern(generator, depth=0):
    def pick(*lists):
        chosen = lists[generator.integers(len(lists))]
        return chosen[generator.integers(len(chosen))]

    def part():
        kind = generator.integers(6)
        if kind < 2:
            count = generator.integers(1, 5)
            members = (pick(CHARACTERS, SETS, POSIX, ESCAPES, "-") for _ in range(count))
            return pick(["[", "[^"]) + "".join(members) + "]"
        if kind == 2 and depth < 2:
            opening = pick(["(", "(?:", "(?i:", "(?-i:", "(?sm:"])
            return opening + random_pattern(generator, depth + 1) + ")"
        return pick(CHARACTERS, SETS, ESCAPES, OTHERS)

    return pick(["", "", "(?i)"]) + "".join(
        part() + pick(COUNTS) for _ in range(generator.integers(1, 3))
    )


def test_random_patterns_against_onnx_runtime():
    generator = np.random.default_rng(0)
    pairs = [first + second for first in CHARACTERS for second in CHARACTERS]
    feed = {"x": np.array(["", *CHARACTERS, *pairs], object)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    tries = int(os.environ.get("ONNXRUN_TEST_PATTERNS", "300"))
    compared = 0
    for _ in range(tries):
        pattern = random_pattern(generator)
        model = make_model(node("RegexFullMatch", pattern=pattern), feed, opset=20)
        model.ir_version = 10
        try:
            peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
        except Exception:  # noqa: BLE001, S112
            continue
        differs = run(model, feed, threads=1)[0] != peer.run(None, feed)[0]
        assert not differs.any(), (pattern, feed["x"][differs])
        compared += 1
    assert compared > tries / 2
