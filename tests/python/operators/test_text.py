"""The string operators and TfIdfVectorizer."""

import itertools
import re

import numpy as np
import pytest
from support import check, check_op, f32, fails_op, i32, i64, node


def strings(items):
    return np.array(items, dtype=object)


def test_concat_broadcasts_and_keeps_every_byte():
    heads, tails = strings([["a\0"], [""], ["é"]]), strings(["", "😀"])
    check_op("StringConcat", [heads, tails], heads + tails)
    check_op("StringConcat", [heads, tails], heads + tails, constant=[0, 1])


def test_concat_of_a_concat_outlives_the_first_run():
    nodes = [node("StringConcat", "a a", "t"), node("StringConcat", "t x")]
    check(nodes, {"x": ["1", "2"]}, ["abab1", "abab2"], constants={"a": ["ab"]})


@pytest.mark.parametrize("delimiter", [None, " ", "--", "é"])
@pytest.mark.parametrize("most", [None, 0, 1, 2])
def test_split_agrees_with_python(delimiter, most):
    texts = ["", " ", " a  b\tc\n", "a--b---c--", "aébéé", "plain"]
    pieces = [text.split(delimiter, -1 if most is None else most) for text in texts]
    width = max(map(len, pieces))
    padded = strings([row + [""] * (width - len(row)) for row in pieces]).reshape(2, 3, width)
    counts = i64([len(row) for row in pieces]).reshape(2, 3)
    inputs = [strings(texts).reshape(2, 3)]
    check_op("StringSplit", inputs, (padded, counts), delimiter=delimiter, maxsplit=most)


def test_normalizer_maps_case_beyond_ascii():
    words = strings([["ÉTÉ", "Straße", "Ⱥ", "Понедельник", "@[`{"]])
    options = {"stopwords": ["été"], "case_change_action": "UPPER"}
    check_op("StringNormalizer", [words], [["STRAßE", "Ⱥ", "ПОНЕДЕЛЬНИК", "@[`{"]], **options)
    options = {"stopwords": ["été"], "case_change_action": "LOWER", "is_case_sensitive": 1}
    check_op(
        "StringNormalizer", [words], [["été", "straße", "ⱥ", "понедельник", "@[`{"]], **options
    )


def test_normalizer_refuses_what_it_would_get_wrong():
    fails_op("must have shape", "StringNormalizer", [[["a"], ["b"]]])
    fails_op("tr_TR", "StringNormalizer", [["I"]], locale="tr_TR", case_change_action="LOWER")


@pytest.mark.parametrize("pattern", ["", "a|ab", "a*?b?", ".", r"\d{2,3}", "(?i)É+", "a$"])
def test_regex_matches_the_whole_text(pattern):
    texts = ["", "a", "ab", "aab", "é", "éÉ", "12", "1234", "\n", "a\n"]
    expected = np.array([bool(re.fullmatch(pattern, text)) for text in texts])
    check_op("RegexFullMatch", [texts], expected, pattern=pattern)


def test_regex_that_backtracks_exponentially_is_still_answered():
    texts = ["a" * 60 + "cb", "a" * 60 + "b", "a" * 60 + "c"]
    check_op("RegexFullMatch", [texts], [False, True, True], pattern="(a|aa)*b|a*c")


def test_regex_errors():
    fails_op("invalid at byte 2", "RegexFullMatch", [["a"]], pattern="(a")
    fails_op("too many steps", "RegexFullMatch", [["a" * 60 + "cb"]], pattern=r"(a|aa)*\1b")


def count_ngrams(row, grams, lengths, skips):
    def occurrences(gram):
        steps = range(1, skips + 2 if len(gram) > 1 else 2)
        return sum(
            tuple(row[start::step][: len(gram)]) == gram
            for step, start in itertools.product(steps, range(len(row)))
        )

    return [occurrences(gram) * (len(gram) in lengths) for gram in grams]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 2), (1, 3, 0), (2, 9, 3)])
@pytest.mark.parametrize("as_text", [False, True])
def test_ngrams(mode, shortest, longest, skips, as_text):
    grams = [(0,), (2,), (0, 1), (2, 2), (3, 0), (0, 1, 2), (1, 1, 1)]
    rows = np.random.default_rng(0).integers(0, 5, (40, 300)).tolist()
    lengths = range(shortest, longest + 1)
    counts = f32([count_ngrams(row, grams, lengths, skips)[::-1] for row in rows[:2]] * 20)
    weights = f32(range(1, 8))
    expected = {"TF": counts, "IDF": (counts > 0) * weights, "TFIDF": counts * weights}[mode]
    pool = [token for gram in grams for token in gram]
    x = i32(rows[:2] * 20)
    check_op(
        "TfIdfVectorizer",
        [x.astype(str) if as_text else x],
        expected,
        **({"pool_strings": [str(token) for token in pool]} if as_text else {"pool_int64s": pool}),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        ngram_counts=[0, 2, 8],
        ngram_indexes=range(6, -1, -1),
        weights=weights[::-1].tolist(),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ngram_counts": [0, 9]}, "ngram_counts"),
        ({"ngram_indexes": [0, -1]}, "ngram_indexes"),
        ({"ngram_indexes": [0]}, "ngram_indexes"),
        ({"min_gram_length": 0}, "min_gram_length"),
        ({"weights": [1.0]}, "1 weights for 2"),
    ],
)
def test_ngram_attributes_are_checked(change, message):
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    valid = {"mode": "TF", "ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [5, 6]}
    fails_op(message, "TfIdfVectorizer", [i64([5])], **lengths | valid | change)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"tokenexp": "[a-zü]+"}, ["ab cü d", "", "e"]),
        ({"tokenexp": "a|ab|c.", "mincharnum": 2}, ["ab cü", "", ""]),
        ({"tokenexp": r"\b\w"}, ["a c d", "", "e"]),
        ({"separators": [",", " +"]}, ["ab cü d", "", "e"]),
        ({"separators": ["ü", ",| "], "mincharnum": 2}, ["ab", "", ""]),
        ({"separators": [" "], "mark": 1}, ["\2 ab, cü,d \3", "\2 \3", "\2 e \3"]),
        ({"tokenexp": "z", "mark": 1}, ["", "", ""]),
    ],
)
def test_tokenizer(attributes, expected):
    rows = [row.split() for row in expected]
    padded = np.array([row + ["#"] * (len(rows[0]) - len(row)) for row in rows], object)
    texts, op = np.array(["ab,  cü,d", "", "e "], object), "com.microsoft.Tokenizer"
    check_op(op, [texts], padded, pad_value="#", **attributes)
    check_op(op, [texts[:, None]], padded[:, None], pad_value="#", **attributes)


def test_tokenizer_of_characters_and_of_bad_text():
    op, characters = "com.microsoft.Tokenizer", np.array([["ü", "\n", "a"]], object)
    check_op(op, [["ü\na"]], characters, pad_value="", tokenexp=".")
    check_op(op, [["ü\na"]], characters, pad_value="", separators=[""])
    fails_op("not valid UTF-8", op, [np.array([b"a\xff"], object)], pad_value="", tokenexp="a")
    fails_op("either 'tokenexp' or 'separators'", op, [["a"]], pad_value="")
