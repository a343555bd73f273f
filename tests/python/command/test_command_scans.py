"""NIfTI files against nibabel, and windows in the command."""

import gzip
import os
import pty
import signal
import struct
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
from command_support import save_array, save_identity, save_model
from nibabel import Nifti1Image, Nifti2Image
from support import BUILD, assert_same, command, f32, node, random
from windows import as_function, convolution, slide

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ROTATION = nibabel.eulerangles.euler2mat(0.3, -0.2, 1.1)
AFFINE = nibabel.affines.from_matvec(ROTATION * [-0.8, 0.9, 2.5], [11, -70, 3.5])
VOXELS = random(5, 70, 3, dtype=np.int16)


def save_scan(voxels=VOXELS, path="x.nii", kind=Nifti1Image, order="<"):
    image = kind(voxels, AFFINE, kind.header_class(endianness=order), dtype=voxels.dtype)
    image.set_qform(AFFINE + np.eye(4, k=3), "scanner")
    image.header.set_xyzt_units("micron")
    image.header["descrip"] = "private"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"private" * 300))
    nibabel.save(image, path)
    return path


def patch(path, offset, layout, *values):
    contents = bytearray(Path(path).read_bytes())
    struct.pack_into(layout, contents, offset, *values)
    Path(path).write_bytes(contents)
    return path


def identity(rank=5, dtype=np.float32):
    example = np.zeros((), dtype)
    declared = onnx.helper.make_tensor_type_proto(
        onnx.helper.np_dtype_to_tensor_dtype(example.dtype), [None] * rank
    )
    return save_identity(declared)


def read(path, **keywords):
    command(identity(**keywords), path, "-o", "y.npy")
    return np.load("y.npy")


def save(model):
    onnx.save(model, "model.onnx")
    return "model.onnx"


@pytest.mark.parametrize("path", ["x.nii", "x.nii.gz", "X.NII.GZ"])
@pytest.mark.parametrize("kind", [Nifti1Image, Nifti2Image])
@pytest.mark.parametrize("order", "<>")
def test_a_scan_keeps_its_values_and_its_place(path, kind, order):
    result = command(identity(), save_scan(VOXELS, path, kind, order), "-o", f"y{path}")
    assert not result.stderr
    given, made = nibabel.load(path), nibabel.load(f"y{path}")
    assert type(made) is kind
    assert_same(np.asarray(made.dataobj), f32(VOXELS))
    for form in "get_qform", "get_sform":
        (a, a_code), (b, b_code) = (getattr(image, form)(coded=True) for image in (given, made))
        assert a_code == b_code and np.allclose(a, b, atol=1e-6)
    assert made.header.get_zooms() == given.header.get_zooms()
    assert made.header.get_xyzt_units()[0] == "micron"
    assert not made.header.extensions and made.header["descrip"] == b""


@pytest.mark.parametrize("dtype", "u1 i1 u2 i2 u4 i4 u8 i8 f4 f8 c8 c16".split())  # noqa: SIM905
def test_every_voxel_type(dtype):
    voxels = random(4, 3, 2, 2, dtype=dtype)
    command(identity(dtype=dtype), save_scan(voxels, order=">"), "-o", "y.nii")
    assert_same(np.asarray(nibabel.load("y.nii").dataobj), voxels)
    if voxels.dtype.kind != "c":
        assert_same(read("x.nii"), f32(np.moveaxis(voxels, 3, 0)[None]))


def test_values_that_are_not_finite_stay():
    voxels = f32([[[np.nan, np.inf, -np.inf]]])
    assert_same(read(save_scan(voxels)), voxels[None, None])


@pytest.mark.parametrize("scaling", [(0.1, -1024), (1, 5), (0, 5), (np.nan, np.nan), (-2, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling(scaling, dtype):
    path = patch(save_scan(), 112, "<2f", *scaling)
    assert_same(read(path, dtype=dtype)[0, 0], nibabel.load(path).get_fdata().astype(dtype))


@pytest.mark.parametrize(
    ("shape", "seen", "written"),
    [
        ((4, 3, 2, 1), (1, 1, 4, 3, 2), (4, 3, 2)),
        ((4, 3, 2, 1, 5), (1, 5, 4, 3, 2), (4, 3, 2, 5)),
        ((4, 3, 2), (1, 4, 3, 2), (4, 3, 2)),
        ((4, 3, 2), (4, 3, 2), (4, 3, 2)),
        ((4, 3, 1), (1, 1, 4, 3), (4, 3, 1)),
        ((4, 3, 1, 2), (1, 2, 4, 3), (4, 3, 1, 2)),
        ((4, 3), (1, 1, 4, 3), (4, 3)),
        ((4, 3), (1, 1, 4, 3, 1), (4, 3, 1)),
    ],
)
def test_axes_of_size_one_follow_the_model(shape, seen, written):
    voxels = random(*shape)
    assert read(save_scan(voxels), rank=len(seen)).shape == seen
    command("model.onnx", "x.nii", "-o", "y.nii")
    assert_same(np.asarray(nibabel.load("y.nii").dataobj), voxels.reshape(written))


def test_colours_are_channels():
    colours = random(4, 5, 2, 3, dtype=np.uint8)
    path = save_scan(colours.view([(name, "u1") for name in "RGB"])[..., 0])
    assert_same(read(path), f32(np.moveaxis(colours, 3, 0)[None]))


@pytest.mark.parametrize(
    ("offset", "layout", "values", "message"),
    [
        (0, "<i", [0], "not a NIfTI"),
        (344, "4s", [b"ni1"], "holds its own voxels"),
        (40, "<h", [8], "8 axes"),
        (42, "<h", [0], r"sizes [0, 70, 3]"),
        (42, "<h", [-5], "no scan can have"),
        (42, "<3h", [32767] * 3, "[1, 1, 32767, 32767, 32767]: needs"),
        (42, "<h", [6], "cut short"),
        (40, "<6h", [5, 5, 7, 3, 2, 5], "more than one axis"),
        (70, "<h", [1536], "FLOAT128"),
        (70, "<h", [0], "type 0"),
        (108, "<f", [np.nan], "voxels at byte"),
        (108, "<f", [1e6], "cut short"),
        (112, "<2f", [2, np.inf], "cannot be scaled"),
        (112, "<2f", [1e38, 0], "too large for float32"),
    ],
)
def test_bad_headers(offset, layout, values, message):
    path = patch(save_scan(), offset, layout, *values)
    (line,) = command(identity(), path, "-o", "y.nii", status=1).stderr.splitlines()
    assert line.startswith("onnxrun: x.nii: ") and message in line
    assert sorted(os.listdir()) == ["model.onnx", "x.nii"]


def test_damaged_files():
    plain = Path(save_scan(random(40, 40, 40))).read_bytes()
    packed = gzip.compress(plain)
    wrong_sum = packed[:-8] + bytes(4) + packed[-4:]
    for contents in b"", plain[:200], plain[:-1], packed[:9999], packed[:-4], wrong_sum:
        Path("bad.nii.gz").write_bytes(contents)
        message = command(identity(), "bad.nii.gz", status=1).stderr
        assert "bad.nii.gz: " in message and ("cut short" in message or "damaged" in message)
    assert "No such file" in command(identity(), "x.nii.gz", status=1).stderr


def test_what_cannot_be_written_as_a_scan():
    x = save_array(random(1, 1, 2, 2, 2))
    assert "geometry" in command(identity(), x, "-o", "y.nii", status=1).stderr
    model = save_model(node("MaxPool", kernel_shape=[2, 3, 1]), {"x": f32(0)}, dynamic=True)
    assert "does not cover" in command(model, save_scan(), "-o", "y.nii", status=1).stderr
    assert "No such file" in command(model, "x.nii", "-o", "absent/y.nii", status=1).stderr
    assert sorted(os.listdir()) == ["model.onnx", "x.nii", "x.npy"]


def test_from_a_scan_to_a_label_map():
    model, voxels = convolution([8, 8, 8]), random(21, 13, 5, 2, dtype=np.int16)
    scores = slide(as_function(model), f32(np.moveaxis(voxels, 3, 0)[None]), [8] * 3, 0.5)
    line = [save(model), save_scan(voxels, "x.nii.gz"), "--window", "8x8x8", "--overlap", "0.5"]
    assert not command(*line, "--argmax", "-o", "y.nii.gz").stderr
    assert_same(np.asarray(nibabel.load("y.nii.gz").dataobj), scores[0].argmax(0).astype(np.uint8))
    command(*line, "-o", "y.npy")
    assert_same(np.load("y.npy"), scores, atol=1e-4)
    assert "; --window 8x8x8 slides" in command(*line[:2], status=1).stderr


@pytest.mark.parametrize(("op", "ratio"), [("ConvTranspose", 0.5), ("Conv", 2)])
def test_a_scaled_result_covers_the_same_space(op, ratio):
    model = save(convolution([4, 4, 4], channels=1, op=op, stride=2))
    command(model, save_scan(random(9, 8, 6)), "--window", "4x4x4", "--argmax", "-o", "y.nii")
    given, made = nibabel.load("x.nii"), nibabel.load("y.nii")
    assert made.shape == tuple(int(size / ratio) for size in given.shape)
    step = nibabel.affines.from_matvec(np.eye(3) * ratio, [(ratio - 1) / 2] * 3)
    assert np.allclose(made.get_sform(), given.get_sform() @ step, atol=1e-5)
    assert np.allclose(made.get_qform(), given.get_qform() @ step, atol=1e-5)


def test_argmax_alone_and_the_advice_on_memory():
    model, x = convolution([4, 4], classes=200, dynamic=True), random(1, 2, 90, 80)
    line = [save(model), save_array(x), "--argmax", "-o", "y.npy"]
    command(*line)
    assert_same(np.load("y.npy"), as_function(model)(x).argmax(1).astype(np.uint8))
    assert "; --window runs" in command(*line[:2], "--memory-limit", "3M", status=1).stderr
    command(*line, "--memory-limit", "3M", "--window", "8x8", "--threads", "1")


@pytest.mark.parametrize(
    "options",
    [["--window", sizes] for sizes in ("", "0", "4x", "x4", "4x4x4x4", "4.5", "-4")]
    + [["--overlap", "0.5"], ["--window", "4", "--overlap", "1"]],
)
def test_wrong_usage(options):
    assert options[-2] in command("model.onnx", *options, status=2).stderr


def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_file():
    line = [
        BUILD / "onnxrun",
        save(convolution([32] * 3, channels=1)),
        save_scan(random(99, 99, 99)),
    ]
    line += ["--window", "32x32x32", "--overlap", "0.99", "-o", "y.nii.gz"]
    terminal, stream = pty.openpty()
    with subprocess.Popen(line, stderr=stream) as process:
        os.close(stream)
        shown = os.read(terminal, 999)
        process.send_signal(signal.SIGINT)
    os.close(terminal)
    assert b"1/314432 windows" in shown and process.returncode == -signal.SIGINT
    assert sorted(os.listdir()) == ["model.onnx", "x.nii"]
