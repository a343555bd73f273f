"""Embeddings that are tied to the output layer, and are read back from its packed weights."""

import numpy as np
import pytest
from microsoft import codes
from support import assert_same, check, f32, fails, i64, load, node, random, run, steps

IDS = {"ids": i64([[0, 36, -1], [17, 8, 32]])}
FORMS = {
    "optimum": [
        node("Gather", "w ids", "x"),
        node("Transpose", "w", "t", perm=[1, 0]),
        node("MatMul", "x t"),
    ],
    "builder": [node("Transpose", "w", "t"), node("Gather", "t ids", "x"), node("MatMul", "x w")],
    "gemm": [node("Gather", "w ids", "x"), node("Gemm", "x w", transB=1)],
}


def is_tied(nodes, feed, **keywords):
    return any(step.kernel.endswith("Columns") for step in steps(nodes, feed, **keywords))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("form", FORMS)
def test_a_table_of_floats(form, dtype):
    table = random(37, 200, dtype=dtype)
    feed = {"ids": IDS["ids"].ravel()} if form == "gemm" else IDS
    keywords = {
        "constants": {"w": table.T.copy() if form == "builder" else table},
        "outputs": "x y",
    }
    x = table[feed["ids"]]
    y = (np.float64(x) @ np.float64(table).T).astype(dtype)
    check(FORMS[form], feed, (x, y), 1e-3, 1e-3, **keywords)
    assert is_tied(FORMS[form], feed, **keywords)
    for precision in "f32", "bf16":
        assert_same(run(FORMS[form], feed, precision=precision, **keywords)[0], x)
    fails("index 37 is out of range", FORMS[form], {"ids": i64([37])}, **keywords)


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_table_is_held_once(precision, order, tmp_path):
    """Whichever reader comes first, and although faster formats would suit the product."""
    table = random(4096, 512)
    nodes = [node("Gather", "w ids", "x"), node("Gemm", "a w", transB=1)][::order]
    feed = {"ids": i64([5, 4095]), "a": random(1, 512)}
    options = {"precision": precision, "cache_folder": tmp_path}
    for _ in "written", "mapped":
        x, y = run(nodes, feed, constants={"w": table}, outputs="x y", **options)
        assert_same(x, table[feed["ids"]])
        assert_same(y, feed["a"] @ table.T, atol=1e-3)
    assert cached_bytes(tmp_path) == pytest.approx(table.nbytes, rel=0.1)


def test_a_float16_table_is_held_once_if_only_the_lookup_is_wanted_unrounded(tmp_path):
    table = random(4096, 512, dtype=np.float16)
    nodes = [node("Gather", "w ids", "t"), node("Exp", "t", "x"), node("Gemm", "a w", transB=1)]
    feed = {"ids": i64([5, 4095]), "a": random(1, 512, dtype=np.float16)}
    run(nodes, feed, constants={"w": table}, outputs="x y", cache_folder=tmp_path)
    assert cached_bytes(tmp_path) == pytest.approx(f32(table).nbytes, rel=0.1)


def test_a_large_table_that_is_stored_in_16_bits():
    table = f32(np.float16(random(4201, 4096)))
    (x,) = load(FORMS["optimum"], IDS, constants={"w": table}, outputs="x y", dynamic=True).run(
        ["x"], {"ids": i64([0, 4200, 4191, 77])}
    )
    assert_same(x, table[[0, 4200, 4191, 77]])


def blocks(bits, has_zeros, dtype, words=37, scales="s", **attributes):
    """K is 80, so the last block of each word is partly padding."""
    constants = {
        "w": codes(words, 3, 4 * bits),
        "s": random(words, 3, dtype=dtype),
        "other": random(words, 3, dtype=dtype, seed=1),
        "z": codes(words, -(-3 * bits // 8)),
        "shape": i64([words, 12 * bits]),
    }
    sizes = {"bits": bits, "block_size": 32}
    zeros = " z" * has_zeros
    nodes = [
        node("Reshape", "w shape", "table"),
        node("com.microsoft.GatherBlockQuantized", f"table ids {scales}{zeros}", "x", **sizes),
        node("com.microsoft.MatMulNBits", f"a w s{zeros}", K=80, N=words, **sizes, **attributes),
    ]
    feed = {"ids": i64([[0, 36, -1], [17, words, 32]]), "a": random(2, 80, dtype=dtype)}
    return nodes, feed, {"constants": constants, "outputs": "x y"}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_table_of_blocks(bits, has_zeros, dtype):
    nodes, feed, keywords = blocks(bits, has_zeros, dtype)
    expected = run(nodes, feed, optimize=False, **keywords)
    check(nodes, feed, tuple(expected), 1e-3, 1e-3, **keywords)
    assert is_tied(nodes, feed, **keywords)
    nodes, feed, keywords = blocks(bits, has_zeros, dtype, accuracy_level=4)
    assert_same(run(nodes, feed, **keywords)[0], expected[0])


def test_a_table_with_scales_of_its_own_is_not_tied():
    nodes, feed, keywords = blocks(4, False, np.float32, scales="other")
    assert not is_tied(nodes, feed, **keywords)
    assert_same(run(nodes, feed, **keywords), run(nodes, feed, optimize=False, **keywords), 1e-5)
