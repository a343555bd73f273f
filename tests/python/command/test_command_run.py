"""Running a model from the command line: printing, saving, comparing, and faults on the way."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxrun
import pytest
from command_support import MODELS, endless_loop, save_array, save_identity, save_model
from support import BUILD, assert_same, bf16, command, f16, f32, f64, node, random

pytestmark = pytest.mark.usefixtures("in_empty_folder")
CHAIN = [
    node("Neg", "x", "a", name="first"),
    node("Abs", "a", "b", name="second"),
    node("Sqrt", "b"),
]


@pytest.mark.parametrize(
    ("name", "operators", "low", "high"),
    [
        ("attributes", ["Cast", "ClipByValue"], 0, 6),
        ("both", ["ClipByValue"], 0, 6),
        ("min", ["Maximum"], 0, None),
        ("max", ["Minimum"], None, 6),
    ],
)
def test_clip_examples(name, operators, low, high):
    model, x = MODELS / f"clip_{name}.onnx", MODELS / "clip_input.npy"
    command(model, x, "-o", "y.npy", "--cann-strict")
    assert_same(np.load("y.npy"), np.clip(np.load(x), low, high))
    listed = ", ".join(f"{operator} x1" for operator in operators)
    assert f"Operators: {listed}\n" in command("inspect", model).stdout


def test_demo():
    command(MODELS / "pipeline3d.onnx", MODELS / "pipeline3d_input.npy", "-o", "y.npz")
    x = f64(np.load(MODELS / "pipeline3d_input.npy"))
    normal = (x - x.mean((1, 2, 3))) / np.sqrt(x.var((1, 2, 3)) + 1e-6) + np.arange(8) / 2 - 3
    pooled = normal.clip(-2, 2).reshape(1, 1, 4, 2, 4, 2, 4, 8).max((2, 4, 6))
    result = np.load("y.npz")
    assert_same(result["features"], f32(pooled.clip(0)), atol=1e-5)
    assert_same(result["mask"], np.packbits(pooled > 0, -1, bitorder="little"))
    assert_same(result["unsaturated"], f32(np.where(pooled < 2, pooled.clip(0), 0)), atol=1e-5)


def test_examples_are_what_their_script_makes():
    subprocess.run([sys.executable, MODELS / "make_models.py", "."], check=True)
    made = {path.name: path.read_bytes() for path in Path().iterdir()}
    assert made == {path.name: path.read_bytes() for path in MODELS.glob("*.[on][np]*")}


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (
            f32([[0.1, -np.inf], [100000, np.nan]]),
            "float32 [2, 2]\n[[   0.1   -inf]\n [100000    nan]]",
        ),
        (f16(0.1), "float16 []\n0.1"),
        (f64([1 / 3, 0.1 + 0.2]), "float64 [2]\n[ 0.3333333333333333 0.30000000000000004]"),
        (np.uint64([2**64 - 1]), "uint64 [1]\n[18446744073709551615]"),
        (np.arange(2000), "int64 [2000]\n[   0    1    2 ... 1997 1998 1999]"),
        (np.array(["é\x1b[2J", '"']), 'string [2]\n["é\\x1b[2J" "\\""]'),
        (np.zeros((2, 0), bool), "bool [2, 0]\n[]"),
    ],
)
def test_printing(array, text):
    assert command(save_identity(array), save_array(array)).stdout == f"y: {text}\n"


def test_output_names_stay_inside_the_folder():
    names = ["../up", "/root", ".", "a%2Fb", "a/b", "\x1b", "é" * 200, "é" * 201]
    nodes = [node("Identity", "x", [name]) for name in names]
    model, x = save_model(nodes, {"x": f32(1)}, outputs=[*names, "."]), save_array(f32(1))
    command(model, x, "-o", "out")
    assert sorted(os.listdir()) == ["model.onnx", "out", "x.npy"]
    assert len(list(Path("out").glob("[!.]*.npy"))) == len(names)
    assert np.load("out/a%2Fb.npy") == np.load("out/%2E.%2Fup.npy") == 1
    command(model, x, "-o", "all.npz")
    assert np.load("all.npz").files == names
    assert "FILE.npz" in command(model, x, "-o", "one.npy", status=1).stderr


def test_sequences_are_saved_item_by_item():
    model = save_model(node("SplitToSequence"), {"x": f32([1, 2])})
    command(model, save_array(f32([1, 2])), "-o", "y.npz")
    assert {k: v.tolist() for k, v in np.load("y.npz").items()} == {"y.0": [1], "y.1": [2]}


def test_fetching_and_naming_the_first_node_that_differs():
    model, x = save_model(CHAIN, {"x": f32([4, 9])}), save_array(f32([4, 9]))
    assert "a: float32 [2]\n[-4 -9]" in command(model, x, "--fetch", "a").stdout
    assert "nothing" in command(model, x, "--fetch", "nothing", status=1).stderr
    command(model, x, "--fetch-all", "-o", "all.npz")
    assert command(model, x, "--expect", "all.npz").stdout.count("matches") == 3
    np.savez("wrong.npz", y=f32([2, 4]), a=f32([-4, -9]), b=f32([4.1, 16]))
    report = command(model, x, "--expect", "wrong.npz", status=1).stdout
    assert "b: 2 of 2 elements differ; the worst, at [1], is 9 instead of 16" in report
    assert "first node that differs is 'second' (Abs)" in report
    command(model, x, "--expect", "wrong.npz", "--atol", "7")


def test_replacing_a_file_keeps_its_link_and_mode():
    Path("real.npy").touch(0o640)
    Path("y.npy").symlink_to("real.npy")
    command(save_identity(f32(3)), save_array(f32(3)), "-o", "y.npy")
    assert np.load("real.npy") == 3 and Path("real.npy").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("path", ["y.npy", "y.npz", ".", "new"])
def test_a_failed_write_leaves_earlier_files_whole(path):
    nodes = [node("Shape", "x", "small"), node("Neg")]
    x = random(10000)
    arguments = (
        save_model(nodes, {"x": x}, outputs="y" if path == "y.npy" else "small y"),
        save_array(x),
    )
    for name in ("y.npy", "y.npz", "small.npy"):
        Path(name).write_text("earlier")
    before = {file: file.read_bytes() for file in Path().iterdir()}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = command(*arguments, "-o", path, status=1, preexec_fn=limit_file_size)
    assert "File too large" in result.stderr
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_writing_leaves_earlier_files_whole(number):
    """The second output is a pipe that nothing reads yet, which holds the command there."""
    model = save_model([node("Neg", "x", "first"), node("Neg")], {"x": f32(1)}, outputs="first y")
    Path("first.npy").write_text("earlier")
    os.mkfifo("y.npy")
    # A shell's background jobs inherit an ignored SIGINT, which the command would respect.
    line = ["env", "--default-signal=INT", BUILD / "onnxrun", model, save_array(f32(1)), "-o", "."]
    process = subprocess.Popen(line)
    while not list(Path().glob(".onnxrun-*")):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(number)
    reader = os.open("y.npy", os.O_RDONLY | os.O_NONBLOCK)
    assert process.wait() == -number
    os.close(reader)
    assert Path("first.npy").read_text() == "earlier"
    assert number == signal.SIGKILL or not list(Path().glob(".onnxrun-*"))


@pytest.mark.parametrize("action", [["--help"], ["ops"], ["inspect", MODELS / "clip_min.onnx"]])
def test_lost_standard_output_is_a_failure(action):
    reader, closed_pipe = os.pipe()
    os.close(reader)
    for descriptor in (closed_pipe, os.open("/dev/full", os.O_WRONLY)):
        assert subprocess.run([BUILD / "onnxrun", *action], stdout=descriptor).returncode != 0
        os.close(descriptor)


def test_timeout_ends_an_endless_loop():
    arguments = save_model(endless_loop(), {"x": f32(1)}), save_array(f32(1))
    assert "timed out" in command(*arguments, "--timeout", "0.1", "-o", "y.npy", status=1).stderr
    assert not Path("y.npy").exists()


def test_memory_limit():
    model = save_model(node("Expand", "x s"), {"x": f32(1)}, constants={"s": [1 << 22]})
    assert "memory" in command(model, save_array(f32(1)), "--memory-limit", "1M", status=1).stderr
    command(model, "x.npy", "--memory-limit", "0.1GiB")


@pytest.mark.parametrize(
    "arguments",
    ["", "test", "ops x", "m --nothing", "m -o", "m --threads 0", "m --precision f8", "m --json"]
    + ["bench m --seconds -1", "bench m --dim 3", "bench m --shape x=2xx", "m --memory-limit 1X"],
)
def test_wrong_usage(arguments):
    result = command(*arguments.split(), status=2)
    assert "--help" in result.stderr and not result.stdout


def test_bad_models_are_named():
    Path("page.onnx").write_text("<!DOCTYPE html>")
    for path in ("page.onnx", "absent.onnx"):
        assert command(path, status=1).stderr.count(path) == 1


def test_running_once_changes_no_bit():
    x, constants = random(1, 192, 14, 14), {"w": random(192, 192, 3, 3)}
    model = save_model(node("Conv", "x w", pads=[1] * 4), {"x": x}, constants=constants)
    command(model, save_array(x), "-o", "y.npy")
    assert_same([np.load("y.npy")], onnxrun.InferenceSession(model).run(None, {"x": x}))


@pytest.mark.parametrize(
    ("dtype", "fits", "too_large"),
    [
        (np.float16, f32([65519, -np.inf, np.nan, 1e-30]), f32([-70000])),
        (np.float16, bf16([6e4]), bf16([7e4])),
        (np.float32, f64([3.4e38, np.inf]), f64([1e39])),
        (ml_dtypes.bfloat16, f32([3e38]), f32([3.4e38])),
        (ml_dtypes.float8_e4m3fn, f32([448, np.nan]), f32([500])),
        (ml_dtypes.float8_e5m2, f32([-57344]), f32([1e5])),
        (ml_dtypes.float4_e2m1fn, f16([6]), f16([np.nan])),
    ],
)
def test_a_conversion_that_overflows_is_refused(dtype, fits, too_large):
    model = save_identity(np.zeros(1, dtype), dynamic=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(fits), "fits.pb")
    assert "converting" in command(model, "fits.pb").stderr
    late = np.concatenate([np.ones(3000, too_large.dtype), too_large])
    onnx.save_tensor(onnx.numpy_helper.from_array(late), "late.pb")
    message = command(model, "late.pb", status=1).stderr
    assert "cannot hold" in message and "[3000]" in message


@pytest.mark.parametrize("name", ["y", "y" * 300])
@pytest.mark.parametrize("shorter", [0, 2])
def test_a_shorter_sequence_leaves_no_item_of_a_longer_one(name, shorter):
    model = save_model(node("SplitToSequence", "x", name), {"x": f32([1])}, dynamic=True)
    command(model, save_array(f32(range(12))), "-o", "out")
    others = {"y.npy", "y.01.npy", "y.2024.npy", "y.old.npy", "z.3.npy"}
    for other in others:
        np.save(f"out/{other}", 7)
    Path("out/y.12.npy").write_text("no array")
    command(model, save_array(f32([5] * shorter)), "-o", "out")
    ours = set(os.listdir("out")) - others - {"y.12.npy"}
    assert [np.load(f"out/{file}").tolist() for file in ours] == [[5]] * shorter
    assert len(os.listdir("out")) == shorter + len(others) + 1


def test_leftovers_of_maps_go_and_other_outputs_stay():
    nodes = [node("ai.onnx.ml.ZipMap", classlabels_int64s=[4]), node("Neg", "x", "y.1")]
    model = save_model(nodes, {"x": f32([[1]])}, dynamic=True, outputs="y y.1")
    command(model, save_array(f32([[1]] * 3)), "-o", "out")
    command(model, save_array(f32([[1]])), "-o", "out")
    assert sorted(os.listdir("out")) == ["y.0.keys.npy", "y.0.values.npy", "y.1.npy"]
