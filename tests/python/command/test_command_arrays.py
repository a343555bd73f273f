"""The array files that the command reads and writes."""

import io
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from command_support import save_array, save_identity, save_model
from support import assert_same, command, f32, f64, i32, i64, node, random

pytestmark = pytest.mark.usefixtures("in_empty_folder")
BASE = random(2, 3, 4)


def read_back(example, path):
    command(save_identity(example), path, "-o", "y.npy")
    return np.load("y.npy")


def with_header(header, data=b"", version=b"\x01\x00"):
    Path("x.npy").write_bytes(
        b"\x93NUMPY" + version + len(header).to_bytes(2, "little") + header + data
    )
    return "x.npy"


@pytest.mark.parametrize(
    "code",
    ["f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1", "U5"],
)
def test_every_type_in_every_order(code):
    native = (abs(random(3, 5, 7)) * 9).astype(code)
    for order, layout in [("<", "C"), (">", "C"), (">", "F")]:
        result = read_back(native, save_array(native.astype(order + code, layout)))
        assert result.dtype.kind == native.dtype.kind
        np.testing.assert_array_equal(result, native)


@pytest.mark.parametrize(
    "shape", [(), (0,), (2, 0, 4), (1, 9), (130, 67), (3, 70, 1, 65, 2), (2, 3, 2, 3, 2, 200)]
)
def test_shapes_in_fortran_order(shape):
    array = random(*shape)
    assert_same(read_back(array, save_array(np.array(array, order="F"))), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions_and_trailing_arrays(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, BASE, version)
        np.save(file, BASE + 1)
    assert_same(read_back(BASE, "x.npy"), BASE)


@pytest.mark.parametrize(
    "header",
    [
        b'{"shape":(2,3,4,),"fortran_order":False,"descr":"=f4"}',
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }\n",
    ],
)
def test_headers_of_other_writers(header):
    assert_same(read_back(BASE, with_header(header, BASE.tobytes())), BASE)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint2"])
def test_ml_dtypes_take_their_type_from_the_model(name):
    array = np.arange(4).astype(getattr(ml_dtypes, name))
    assert_same(read_back(array, save_array(array)).view(array.dtype), array)


def test_strings():
    texts = np.array(["", "a\0b", "é", "😀 xy"])
    assert read_back(texts, save_array(texts)).tolist() == texts.tolist()
    assert read_back(texts[:2], save_array([b"a", b"\xff"])).tolist() == [b"a", b"\xff"]


def test_any_nonzero_byte_is_true():
    flags = np.uint8([0, 1, 255]).view(bool)
    assert read_back(flags, save_array(flags)).view(np.uint8).tolist() == [0, 1, 1]


def test_tensor_proto_and_pipes():
    onnx.save_tensor(onnx.numpy_helper.from_array(BASE), "x.pb")
    assert_same(read_back(BASE, "x.pb"), BASE)
    for path in ["x.pb", save_array(BASE)]:
        reader, writer = os.pipe()
        os.write(writer, Path(path).read_bytes())
        os.close(writer)
        command("model.onnx", "/dev/stdin", "--expect", path, stdin=reader)
        os.close(reader)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (BASE.astype(object), r'.astype("U")'),
        (BASE.astype([("x", "f4")]), "structured"),
        (np.zeros(3, "M8[s]"), "M8[s]"),
        (BASE.astype(np.longdouble), "f16"),
        (BASE.astype(ml_dtypes.bfloat16), "untyped 2-byte"),
        (BASE > 0, "input 'x' is float32 [2, 3, 4], but the file holds bool [2, 3, 4]"),
        (BASE.T, "input 'x' is float32 [2, 3, 4], but the file holds float32 [4, 3, 2]"),
    ],
)
def test_arrays_that_do_not_fit(array, message):
    errors = command(save_identity(BASE), save_array(array), "-o", "y.npy", status=1).stderr
    assert message in errors and "x.npy" in errors
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (b"(-2, 3)", "dimension"),
        (b"(4294967296, 4294967296)", "too large"),
        (b"(1000000000000,)", "cut short"),
        (b"(" + b"1," * 65 + b")", "more than 64 axes"),
        (b"(), 'shape': ()", "repeated key"),
    ],
)
def test_damaged_headers(shape, message):
    path = with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + b"}")
    assert message in command(save_identity(BASE), path, status=1).stderr


def test_truncated_files():
    model, whole = save_identity(BASE), Path(save_array(BASE)).read_bytes()
    for size in [0, 5, 9, 40, len(whole) - 1]:
        Path("x.npy").write_bytes(whole[:size])
        assert "cut short" in command(model, "x.npy", status=1).stderr


@pytest.mark.parametrize(
    ("given", "wanted"), [(f64([0.1]), f32([0.1])), (i64([-7]), i32([-7])), (i64([3]), f32([3]))]
)
def test_conversion_gives_one_notice(given, wanted):
    result = command(save_identity(wanted), save_array(given), "-o", "y.npy")
    assert result.stderr.count("\n") == 1 and f"{given.dtype} to {wanted.dtype}" in result.stderr
    assert_same(np.load("y.npy"), wanted)


@pytest.mark.parametrize(
    ("given", "dtype", "message"),
    [
        (i64([0, 2**31]), "i4", "2147483648 at [1]"),
        (i64([-1]), "u8", "-1 at [0]"),
        (i64([2**24 + 1]), "f4", "16777217"),
        (i64([2**53 + 1]), "f8", "9007199254740993"),
        (f32([1]), "i4", "holds float32"),
    ],
)
def test_conversion_never_changes_an_integer(given, dtype, message):
    model = save_identity(np.zeros(given.shape, dtype))
    assert message in command(model, save_array(given), status=1).stderr


def save_difference():
    inputs = {"gpu_0/a:0": f32([0]), "α=b": f32([0])}
    return save_model(node("Sub", list(inputs)), inputs)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_bind_by_name_or_position(save):
    save("named.npz", **{"α=b": f32([2]), "gpu_0/a:0": f32([5]), "notes": np.array({})})
    result = command(save_difference(), "named.npz")
    assert "[3]" in result.stdout and "ignoring 'notes'" in result.stderr
    save("unnamed.npz", f32([5]), f32([2]))
    assert "[3]" in command("model.onnx", "unnamed.npz").stdout


def test_files_bind_by_name_and_then_in_order():
    model, five, two = save_difference(), save_array(f32([5]), "a=5.npy"), save_array(f32([2]))
    assert "[3]" in command(model, five, two).stdout
    assert "[-3]" in command(model, five, f"gpu_0/a:0={two}").stdout
    assert "[-3]" in command(model, f"α=b={five}", two).stdout
    assert "input 'α=b' is missing" in command(model, five, status=1).stderr
    assert "too many files" in command(model, five, two, two, status=1).stderr
    assert "no such input" in command(model, f"c={two}", status=1).stderr
    assert "given twice" in command(model, f"α=b={two}", f"α=b={two}", status=1).stderr


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "fault", ["twice", "compression", "CRC", "open the archive", "no array named"]
)
def test_faulty_archives(fault):
    member, archive = Path(save_array(BASE)).read_bytes(), io.BytesIO()
    method = zipfile.ZIP_BZIP2 if fault == "compression" else zipfile.ZIP_STORED
    with zipfile.ZipFile(archive, "w", method) as file:
        for name in {"twice": "xx", "no array named": "z"}.get(fault, "x"):
            file.writestr(name + ".npy", member)
    contents = archive.getvalue()
    damaged = {"CRC": contents.replace(member[-4:], b"0000"), "open the archive": contents[:-30]}
    Path("x.npz").write_bytes(damaged.get(fault, contents))
    assert fault in command(save_identity(BASE), "x.npz", status=1).stderr
