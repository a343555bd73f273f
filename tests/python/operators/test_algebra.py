"""Einsum and Det against NumPy in float64."""

import numpy as np
import pytest
from support import bfloat16, check, check_op, f32, f64, fails_op, i64, node, random, steps

EQUATIONS = [
    ("ij,jk->ik", (20, 33), (33, 40)),
    ("ij,jk->ki", (20, 33), (33, 40)),
    ("bhqd,bhkd->bhqk", (2, 3, 17, 8), (2, 3, 19, 8)),
    ("bhqk,bkhd->bqhd", (2, 3, 17, 19), (2, 19, 3, 8)),
    ("abcd,dbe->eac", (2, 3, 4, 5), (5, 3, 6)),
    ("bi,bi->b", (50, 33), (50, 33)),
    ("ij,ji", (7, 9), (9, 7)),
    ("i,j->ji", (5,), (37,)),
    ("ij,j->i", (5, 37), (37,)),
    ("ij,k->k", (5, 3), (4,)),
    (",i->i", (), (4,)),
    ("->", ()),
    ("ij->ji", (5, 37)),
    ("ijk->kj", (3, 5, 7)),
    ("ii", (6, 6)),
    ("iji->ij", (4, 3, 4)),
    ("iij,jkk->ik", (3, 3, 5), (5, 4, 4)),
    ("ba,Ca", (2, 3), (4, 3)),
    (" ... i j , ... j k ", (2, 1, 3, 4), (5, 4, 6)),
    ("i...,...->...i", (2, 3, 4), (1, 4)),
    ("ij,jk->ik", (3, 1), (4, 5)),
    ("ij,jk,kl,lm->im", (30, 2), (2, 40), (40, 3), (3, 20)),
    ("bi,ijk,bk->bj", (6, 7), (7, 8, 9), (6, 9)),
    ("i,i,i->", (9,), (9,), (9,)),
    ("ij,jk->ik", (3, 0), (0, 5)),
    ("ij,jk->ik", (0, 3), (3, 5)),
    (",".join(["i"] * 20) + "->i", *[(3,)] * 20),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=lambda case: case[0])
def test_equations(case):
    equation, *shapes = case
    inputs = [random(*shape, seed=index) for index, shape in enumerate(shapes)]
    expected = f32(np.einsum(equation, *map(f64, inputs)))
    check_op("Einsum", inputs, expected, 1e-4, 1e-4, equation=equation)


@pytest.mark.parametrize(
    "dtype",
    "float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64".split(),  # noqa: SIM905
)
@pytest.mark.parametrize("equation", ["ij,jk,kl->li", "ij,jk,kl->", "ij,ij,ij->i"])
def test_types(dtype, equation):
    inputs = [random(6, 6, dtype=dtype, seed=seed) for seed in range(3)]
    wide = np.float64 if "float" in dtype else np.int64
    expected = np.asarray(np.einsum(equation, *(a.astype(wide) for a in inputs))).astype(dtype)
    check_op("Einsum", inputs, expected, 1e-3 if dtype == "float16" else 1e-12, equation=equation)


def test_large_integers_stay_exact():
    inputs = [i64([[2**53 + 1, 2]]), i64([[1, 3], [1, 0]])]
    check_op("Einsum", inputs, i64([[2**53 + 3, 3 * 2**53 + 3]]), equation="ij,jk")


def test_an_ellipsis_that_the_output_lacks_is_summed():
    x = random(2, 3, 4)
    check_op("Einsum", [x], x.sum((0, 1)), atol=1e-5, equation="...i->i")


def test_operands_may_be_views():
    x, w = random(4, 6, 5), random(6, 7)
    nodes = [
        node("Slice", "x start end axis step", "s"),
        node("Transpose", "s", "t", perm=[2, 0, 1]),
        node("Einsum", "t w", equation="abc,cd->abd"),
    ]
    constants = {"w": w, "start": [-1], "end": [-9], "axis": [1], "step": [-1]}
    expected = x[:, ::-1].transpose(2, 0, 1) @ w
    check(nodes, {"x": x}, expected, atol=1e-5, constants=constants)


def test_the_cheapest_pair_goes_first():
    inputs = {"a": random(100, 100), "b": random(100, 100), "v": random(100)}
    (step,) = steps(node("Einsum", "a b v", equation="ij,jk,k->i"), inputs)
    assert step.flops == 2 * 2 * 100 * 100


@pytest.mark.parametrize(
    "equation, message",
    [
        ("ij", "a term for each of 2"),
        ("ij,jk,kl", "a term for each of 2"),
        ("i,jk", "names 1 axes of input 0"),
        ("ij,ik", "different sizes: 2 and 3"),
        ("ii,jk", "different sizes"),
        ("ij,jk->ii", "repeats a letter"),
        ("ij,jk->z", "no input has"),
        ("i1,jk", "not a letter"),
        ("ij,jk->i,k", "not a letter"),
        ("...i...,jk", "two ellipses"),
        ("i" * 99 + ",jk", "past the limit"),
    ],
)
def test_bad_equations(equation, message):
    fails_op(message, "Einsum", [random(2, 3), random(3, 4)], equation=equation)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 9, 20, 21, 24, 25, 50])
@pytest.mark.parametrize("dtype, rtol", [(np.float32, 2e-7), (np.float64, 1e-11), (bfloat16, 8e-3)])
def test_determinants(order, dtype, rtol):
    x = (random(2, 3, order, order, dtype=np.float64) / 2).astype(dtype)
    check_op("Det", [x], np.linalg.det(f64(x)).astype(dtype), rtol)


@pytest.mark.parametrize(
    "matrix, expected",
    [
        ([[0, 1], [1, 0]], -1),
        ([[1, 2], [2, 4]], 0),
        ([[0, 1], [0, 2]], 0),
        ([[1, 2], [np.nan, 4]], np.nan),
        (np.diag([1e200, 1e200, 1e-200, 1e-200]), 1),
    ],
)
def test_special_determinants(matrix, expected):
    check_op("Det", [f64(matrix)], f64(expected), 1e-15)


def test_a_determinant_needs_square_matrices():
    fails_op("not square", "Det", [random(2, 3)])
    fails_op("rank 2 or more", "Det", [random(2)])
