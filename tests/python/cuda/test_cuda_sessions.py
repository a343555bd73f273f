"""Whole runs on the GPU: networks, transfers, replays, arrays on the device, and its memory."""

import ctypes
import gc
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxrun
import pytest
from gpu import (
    agree,
    every_float,
    needs_gpu,
    needs_simulation,
    rounding,
    simulating,
    simulation,
    to_device,
    to_host,
)
from onnx import numpy_helper
from support import (
    BUILD,
    DEVICE,
    ROOT,
    SIMULATED,
    assert_same,
    bfloat16,
    f32,
    i64,
    load,
    make_graph,
    make_model,
    node,
    random,
    run,
    steps,
)

pytestmark = needs_gpu


def u_net(dtype=np.float32):
    """Two levels, as nodes and constants."""
    nodes, constants = [], {}

    def layer(op, source, result, *shape, **attributes):
        constants[f"{result}_w"] = (random(*shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)
        constants[f"{result}_b"] = random(shape[op != "Conv"], dtype=dtype)
        nodes.append(node(op, [source, f"{result}_w", f"{result}_b"], [result], **attributes))

    def block(source, result, inputs, outputs):
        layer("Conv", source, f"{result}_sums", outputs, inputs, 3, 3, 3, pads=[1] * 6)
        constants[f"{result}_g"] = random(outputs, dtype=dtype, seed=1)
        nodes.append(
            node("InstanceNormalization", f"{result}_sums {result}_g {result}_g", f"{result}_n")
        )
        nodes.append(node("Relu", f"{result}_n", result))

    block("x", "skip", 1, 8)
    nodes.append(node("MaxPool", "skip", "small", kernel_shape=[2] * 3, strides=[2] * 3))
    block("small", "deep", 8, 16)
    layer("ConvTranspose", "deep", "large", 16, 8, 2, 2, 2, strides=[2] * 3)
    nodes.append(node("Concat", "skip large", "both", axis=1))
    block("both", "last", 16, 8)
    layer("Conv", "last", "y", 3, 8, 1, 1, 1)
    return nodes, constants


def kernels(*arguments, **keywords):
    return [step.kernel for step in steps(*arguments, **DEVICE, **keywords)]


@every_float
def test_a_u_net_stays_on_the_gpu(dtype):
    nodes, constants = u_net(dtype)
    feed = {"x": random(2, 1, 4, 6, 8, dtype=dtype)}
    agree(nodes, feed, 2 * rounding(dtype), constants=constants)
    block = ["cuda cuDNN", "cuda instance norm"]
    assert kernels(nodes, feed, constants=constants) == [
        "transfer to device",
        *block,
        "cuda pool",
        *block,
        "cuda cuDNN",
        *block,
        "cuda cuDNN",
        "cuda copy",
        "transfer to host",
    ]


@pytest.mark.parametrize("needed", [None, "sums", "mean", "infinite"])
def test_a_bias_before_a_norm_is_dropped_unless_it_shows(needed):
    nodes = [
        node("Conv", "x w b", "sums"),
        node(
            "npu.InstanceNorm",
            "sums g g",
            "y mean" if needed == "mean" else "y",
            data_format="NCHW",
        ),
    ]
    constants = {
        "w": random(4, 2, 1, 1),
        "g": random(4),
        "b": f32([1, 2, 3, np.inf if needed == "infinite" else 4]),
    }
    feed = {"x": random(1, 2, 5, 5)}
    outputs = ["y", needed] if needed in ("sums", "mean") else ["y"]
    convolution = agree(nodes, feed, 1e-5, outputs=outputs, constants=constants)[1]
    assert convolution.bytes == 4 * (50 + 8 + 100 + (4 if needed else 0))


def test_other_operators_run_on_the_cpu_between_transfers():
    nodes = [
        node("Relu", "x", "a"),
        node("Transpose", "a", "b"),
        node("CumSum", "b axis", "c"),
        node("Trilu", "b", "d"),
        node("Add", "c d", "e"),
        node("Mul", "e b"),
    ]
    feed, constants = {"x": random(20, 30)}, {"axis": 1}
    # The first of the two steps of Trilu changes the layout.
    agree(nodes, feed, 1e-6, on_cpu=["CumSum", "Trilu", "Trilu"], constants=constants)
    transfers = [
        name[12:]
        for name in kernels(nodes, feed, constants=constants)
        if name.startswith("transfer")
    ]
    assert transfers == ["device", "host", "device", "device", "host"]


def test_values_stay_on_the_gpu_between_segments():
    nodes = [
        node("Relu", "x", "kept"),
        node("Floor", "x", "floors"),
        node("NonZero", "floors", "found"),
        node("Shape", "found", "size"),
        node("Cast", "size", "real", to=1),
        node("ReduceSum", "real", "sum"),
        node("Mul", "kept sum"),
    ]
    feed = {"x": random(300)}
    agree(nodes, feed, on_cpu=["NonZero"])
    assert kernels(nodes, feed).count("transfer to host") == 2


def test_a_shape_may_come_from_the_gpu():
    nodes = [
        node("Neg", "x", "t"),
        node("Reshape", "t shape", "r"),
        node("Abs", "s", "scales"),
        node("Resize", "r _ scales"),
    ]
    feed = {"x": random(24), "shape": i64([4, 6]), "s": f32([2, -1])}
    session = load(nodes, feed, dynamic=True, **DEVICE)
    for shape, scales in [([4, 6], [2, -1]), ([3, 8], [2, -1]), ([3, 8], [1, 3])]:
        feed |= {"shape": i64(shape), "s": f32(scales)}
        assert_same(
            session.run(None, {name: to_device(value) for name, value in feed.items()}),
            run(nodes, feed),
        )


def test_a_loop_body_runs_on_the_gpu():
    body = make_graph(
        [node("Mul", "v outer", "t"), node("Tanh", "t", "next"), node("Identity", "go", "again")],
        "i go v",
        "again next t",
    )
    nodes = [node("Relu", "x", "outer"), node("Loop", "count _ outer", "y all", body=body)]
    agree(nodes, {"x": random(200)}, 1e-6, constants={"count": 4})


def test_shapes_and_values_may_change_from_run_to_run():
    nodes, constants = u_net()
    example = {"x": random(1, 1, 2, 2, 4)}
    ours, theirs = (
        load(nodes, example, constants=constants, dynamic=True, **device) for device in (DEVICE, {})
    )
    for seed, width in enumerate([4, 4, 4, 10, 4, 4, 10, 10, 10, 16, 4, 4]):
        feed = {"x": random(1, 1, 2, 4, width, seed=seed)}
        assert_same(ours.run(None, feed), theirs.run(None, feed), atol=1e-4)
        if seed == 7:
            ours.trim()


def test_threads_share_a_session():
    nodes, constants = u_net()
    feeds = [{"x": random(1, 1, 2, 4, 4, seed=seed)} for seed in range(24)]
    session = load(nodes, feeds[0], constants=constants, **DEVICE)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, [pickle.loads(pickle.dumps(session)).run(None, feed) for feed in feeds])


@needs_simulation
def test_a_thread_is_left_without_a_gpu_and_any_thread_can_release():
    nodes, constants = u_net()
    feed = {"x": random(1, 1, 2, 4, 4)}
    gc.collect()
    blocks = simulation().blocks
    held = [load(nodes, feed, constants=constants, device_outputs=True, **DEVICE)]
    for _ in range(6):
        held[1:] = held[0].run(None, feed)
    assert simulation().bound_threads == 0
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(held.__delitem__, 0).result()
    gc.collect()
    assert (simulation().bound_threads, simulation().blocks) == (0, blocks)
    assert_same(to_host(to_device(feed["x"])), feed["x"])  # there was no fault


@needs_simulation
def test_nothing_is_called_once_cuda_has_ended():
    nodes, constants = u_net()
    feed = {"x": random(1, 1, 2, 4, 4)}
    gc.collect()
    session = load(nodes, feed, constants=constants, **DEVICE)
    for _ in range(4):
        session.run(None, feed)
    blocks = simulation().blocks
    with simulating(has_ended=1):
        del session
        gc.collect()
    assert simulation().blocks == blocks
    assert_same(to_host(to_device(feed["x"])), feed["x"])


# ---- Arrays on the device ----


@needs_simulation
def test_the_memory_of_a_released_output_waits_for_its_readers():
    """Another thread may release it after the run has begun, so the first wait is not enough."""
    feed = {"x": to_device(random(300))}
    session = load(node("Relu"), {"x": random(300)}, device_outputs=True, **DEVICE)
    waits = []
    for _ in range(3):
        before = simulation().default_waits
        session.run(None, feed)
        waits.append(simulation().default_waits - before)
    assert (waits[0], waits[2]) == (1, 2)


def test_outputs_outlive_the_session_and_can_be_fed_back():
    nodes = [node("Add", "x x", "t"), node("Softmax", "t", "u"), node("Sub", "t u")]
    x = random(5, 40)
    session, on_cpu = load(nodes, {"x": x}, device_outputs=True, **DEVICE), load(nodes, {"x": x})
    ours, theirs = [to_device(x)], [x]
    for _ in range(7):
        ours += session.run(None, {"x": ours[-1]})
        theirs += on_cpu.run(None, {"x": theirs[-1]})
    del session
    assert_same([to_host(array) for array in ours], theirs, rtol=1e-5, atol=1e-5)


def test_arrays_on_the_device_need_no_transfer():
    x = random(300)
    session = load(node("Relu"), {"x": x}, profile=True, device_outputs=True, **DEVICE)
    (y,) = session.run(None, {"x": to_device(x)})
    assert [step.kernel for step in session.get_profile().steps] == ["cuda map"]
    assert (y.shape, y.dtype, y.__dlpack_device__()) == ((300,), np.float32, (2, 0))
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    with pytest.raises(TypeError, match="on the GPU"):
        np.asarray(y)
    with pytest.raises(onnxrun.InvalidArgument, match="device that the model was not loaded for"):
        load(node("Relu"), {"x": x}).run(None, {"x": y})


@pytest.mark.parametrize(
    "dtype",
    [np.float16, bfloat16, np.float64, np.int8, np.uint32, np.int64, np.bool_, np.complex64],
)
@pytest.mark.parametrize("shape", [(), (3, 0), (2, 3)])
def test_each_type_goes_there_and_back(dtype, shape):
    x = random(*shape, dtype=dtype)
    assert_same(to_host(to_device(x)), x)


def test_each_output_has_memory_of_its_own():
    nodes = [
        node("Neg", "x", "a"),
        node("Flatten", "a", "b"),
        node("Identity", "x", "c"),
        node("Shape", "x", "d"),
    ]
    x = random(2, 3)
    given = to_device(x)
    results = load(nodes, {"x": x}, outputs="a b c d", device_outputs=True, **DEVICE).run(
        None, {"x": given}
    )
    assert len({array._address for array in [given, *results]}) == 5
    assert_same([to_host(array) for array in results], [-x, -x, x, i64([2, 3])])


def test_the_c_interface():
    subprocess.run([BUILD / "tests/device_buffers", ROOT / "models/clip_both.onnx"], check=True)


class Relabelled:
    """Passes a DLPack capsule on as that of another device, so that NumPy can check both ends."""

    def __init__(self, array, device_type):
        self.array, self.device_type = array, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(address + 8).value = self.device_type
        return capsule


def test_numpy_understands_the_capsules():
    array = to_device(random(2, 3, 5, dtype=np.float16))
    seen = np.from_dlpack(Relabelled(array, 1))
    facts = seen.shape, seen.strides, seen.dtype, seen.ctypes.data
    del seen  # so that no report of a failure tries to print it
    assert facts == ((2, 3, 5), (30, 10, 2), np.float16, array._address)


def test_bad_arrays_are_refused():
    x = random(4, 6)
    session = load(node("Relu"), {"x": x}, dynamic=True, **DEVICE)
    with pytest.raises(
        onnxrun.InvalidInput, match="input 'x': an array on a GPU must be contiguous"
    ):
        session.run(None, {"x": Relabelled(x.T, 2)})
    with pytest.raises(onnxrun.InvalidArgument, match="input 'x': it is said to be on the GPU"):
        session.run(None, {"x": Relabelled(x, 2)})
    assert_same(session.run(None, {"x": x}), [np.maximum(x, 0)])


@pytest.mark.skipif(SIMULATED, reason="PyTorch needs a real GPU")
@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorch_tensors_come_and_go_in_order(own_stream):
    torch = pytest.importorskip("torch")
    session = load(
        node("Neg"), {"x": random(1, dtype=bfloat16)}, dynamic=True, device_outputs=True, **DEVICE
    )
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        for start in range(4):
            x = torch.full((1 << 26,), start, dtype=torch.bfloat16, device="cuda")
            for _ in range(50):
                x += 1
            y = torch.from_dlpack(session.run(None, {"x": x[1:]})[0])
            assert (y == -(start + 50)).all()


# ---- Replays and memory ----


@needs_simulation
@pytest.mark.parametrize("device_outputs", [False, True])
def test_a_repeated_run_is_one_graph_and_allocates_nothing(device_outputs):
    nodes, constants = u_net()
    x = random(1, 1, 2, 4, 4)
    session = load(nodes, {"x": x}, constants=constants, device_outputs=device_outputs, **DEVICE)
    feed, state = {"x": to_device(x)}, simulation()
    for _ in range(4):
        session.run(None, feed)
    launches, replays = state.launches, state.replays
    with simulating(capacity=0):
        for _ in range(4):
            session.run(None, feed)
    assert (state.launches - launches, state.replays - replays) == (0 if device_outputs else 4, 4)


@needs_simulation
def test_a_spoilt_recording_costs_only_speed():
    nodes, constants = u_net()
    replays = simulation().replays
    with simulating(refuses_captures=1):
        agree(nodes, {"x": random(1, 1, 2, 4, 4)}, 1e-4, constants=constants)
    assert simulation().replays == replays


@needs_simulation
@pytest.mark.parametrize("window, launches", [(2, 3), (3, 4)])
def test_a_pool_that_covers_its_input_also_measures_it(window, launches):
    nodes = [
        node("InstanceNormalization", "x g g", "n"),
        node("Relu", "n", "r"),
        node("MaxPool", "r", kernel_shape=[window] * 3, strides=[2] * 3),
    ]
    x = random(1, 2, 8, 8, 8)
    session = load(nodes, {"x": x}, constants={"g": random(2)}, device_outputs=True, **DEVICE)
    feed = {"x": to_device(x)}
    session.run(None, feed)
    before = simulation().launches
    session.run(None, feed)
    assert simulation().launches - before == launches


@needs_simulation
def test_running_out_of_memory_anywhere_is_reported_and_leaks_nothing():
    nodes, constants = u_net()
    feed = {"x": random(1, 1, 2, 4, 4)}
    expected = run(nodes, feed, constants=constants, **DEVICE)
    gc.collect()
    state, failures = simulation(), 0
    before = state.bytes
    for room in range(0, 1 << 20, 701):
        session = load(nodes, feed, constants=constants, **DEVICE)
        try:
            with simulating(capacity=before + room):
                session.run(None, feed)
            break
        except onnxrun.OutOfMemory as error:
            assert "out of GPU memory for" in str(error)
            failures += 1
        assert_same(session.run(None, feed), expected)
        del session
        assert state.bytes == before
    assert 20 < failures < 200


@pytest.mark.parametrize("program", ["failing_allocations", "shared_model"])
def test_stress(program, tmp_path):
    nodes, constants = u_net()
    nodes += [
        node("CumSum", "y axis", "sums"),
        node("Pad", "sums pads", "z", mode="edge"),
        node("MatMul", "z z", "square"),
    ]
    constants |= {"axis": 1, "pads": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1]}
    feeds = [random(1, 1, depth, 2, 2) for depth in (2, 4, 2, 2)]
    model = make_model(nodes, {"x": feeds[0]}, constants=constants, dynamic=True)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for number, x in enumerate(feeds):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        (folder / "input_0.pb").write_bytes(numpy_helper.from_array(x).SerializeToString())
    assert "1 passed, 0 failed" in subprocess.check_output(
        [BUILD / "tests" / program, tmp_path], text=True
    )


def test_a_tensor_larger_than_the_gpu_is_reported():
    nodes = [node("Relu", "x", "r"), node("Expand", "r shape")]
    x = random(1024)
    session = load(nodes, {"x": x, "shape": i64([1, 1])}, **DEVICE)
    with pytest.raises(onnxrun.OutOfMemory, match="out of GPU memory for 1099511627776 bytes"):
        session.run(None, {"x": x, "shape": i64([1 << 28, 1])})
    assert_same(session.run(None, {"x": x, "shape": i64([1, 1])}), [np.maximum(x, 0)[None]])


@needs_simulation
def test_memory_stays_flat_while_shapes_grow():
    session = load(
        [node("Softmax", "x", "t"), node("Neg", "t")], {"x": random(1)}, dynamic=True, **DEVICE
    )
    before = simulation().bytes
    for size in range(1000, 30000, 500):
        session.run(None, {"x": random(size)})
    assert simulation().bytes - before < 12 * 4 * 30000
    session.trim()
    assert simulation().bytes <= before
