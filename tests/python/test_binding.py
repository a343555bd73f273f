"""The Python package, as a user of ONNX Runtime would meet it."""

import concurrent.futures
import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnxrun
import onnxrun.backend
import pytest
from onnx import TensorProto, helper
from support import assert_same, f32, i64, load, make_graph, make_model, node, random, run

X = random(2, 3)


def two_outputs(**options):
    nodes = [node("Relu", "x", "t"), node("Neg", "t", "y"), node("Abs", "x", "z")]
    return load(nodes, {"x": X}, outputs="y z", dynamic=True, **options)


def identity(example, **options):
    return load([], {"x": example}, outputs="x", **options)


def endless(**options):
    body = make_graph([node("Identity", "go", "again"), node("Neg", "v", "w")], "i go v", "again w")
    return load(node("Loop", "n _ x", body=body), {"n": i64(0), "x": X}, **options)


FOREVER = {"n": i64(2**62), "x": X}


def test_outputs_by_name():
    session = two_outputs()
    assert_same(session.run(None, {"x": X}), [-np.maximum(X, 0), abs(X)])
    assert_same(session.run(["z", "y", "z"], {"x": X}), [abs(X), -np.maximum(X, 0), abs(X)])
    with pytest.raises(onnxrun.InvalidArgument, match="no output 't'.*extra_outputs"):
        session.run(["t"], {"x": X})
    assert_same(two_outputs(extra_outputs=["t"]).run(["t"], {"x": X}), [np.maximum(X, 0)])


def test_ports():
    declared = helper.make_tensor_type_proto(TensorProto.DOUBLE, ["batch", None, 3])
    inputs = {"w": X, "x": declared, "items": [X], "maybe": None}
    session = load(node("Neg", "w"), inputs, constants={"w": X})
    assert session.get_inputs() == [
        onnxrun.NodeArg("x", "tensor(double)", ["batch", None, 3]),
        onnxrun.NodeArg("items", "seq(tensor(float))", []),
        onnxrun.NodeArg("maybe", "optional(tensor(float))", []),
    ]
    assert session.get_overridable_initializers() == [onnxrun.NodeArg("w", "tensor(float)", [2, 3])]
    assert [port.name for port in session.get_outputs()] == ["y"]
    feed = {"x": np.zeros((1, 1, 3)), "items": []}
    assert_same(session.run(None, feed), [-X])
    assert_same(session.run(None, feed | {"w": 2 * X}), [-2 * X])


@pytest.mark.parametrize(
    "value",
    [
        *(random(2, 3, dtype=name) for name in ("float16", "float64", "int8", "uint64", "bool")),
        *(f32([1, 0.5]).astype(getattr(ml_dtypes, n)) for n in ("bfloat16", "float8_e5m2", "int4")),
        X.astype(np.complex64),
        f32(3),
        f32([]).reshape(0, 4),
        np.array([["a", "\0é"], ["", "\udcff"]], object),
        [X, X[:1]],
        {"a": 1.5, "b": 2.0},
        {7: 1.5},
        None,
    ],
    ids=lambda value: str(getattr(value, "dtype", type(value).__name__)),
)
def test_values_come_back_as_they_went_in(value):
    assert_same(identity(value).run(None, {"x": value}), [value])


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f4"),
        misaligned,
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
        lambda a: a.view(np.recarray),
        np.ndarray.tolist,
    ],
)
def test_other_forms_of_an_array(form):
    assert_same(two_outputs().run(["z"], {"x": form(X)}), [abs(X)])


def test_scalars_lists_and_numpy_strings():
    assert_same(identity(f32(0)).run(None, {"x": np.float32(2)}), [f32(2)])
    assert_same(identity(i64([0])).run(None, {"x": [2**60 + 1]}), [i64([2**60 + 1])])
    texts = np.array(["a", "bc"], object)
    for form in (["a", "bc"], texts.astype("U"), texts.astype("S")):
        assert_same(identity(texts).run(None, {"x": form}), [texts])


@pytest.mark.parametrize(
    "odd", ["", "a\0b", "\ufeff", "\udcff", "\x7f\x80\u07ff\u0800\uffff\U00010000\U0010ffff"]
)
@pytest.mark.parametrize("dtype", [object, "<U9", ">U9"])
def test_text_of_every_width_returns_as_it_was(odd, dtype):
    texts = np.array([[odd, "wört", "x"], ["日本", "", odd]], object)
    assert_same(identity(texts.T).run(None, {"x": texts.astype(dtype).T}), [texts.T])


@pytest.mark.parametrize(("odd", "message"), [(1, "not int"), ("\ud800", "surrogates")])
def test_an_element_that_is_no_text_is_refused(odd, message):
    texts = np.array(["a", odd], object)
    with pytest.raises(onnxrun.InvalidInput, match=f"'x'.*{message}"):
        identity(np.array(["a", "b"], object)).run(None, {"x": texts})


@pytest.mark.parametrize(
    "feed, message",
    [
        ({}, r"missing inputs: \['x'\]"),
        ({"x": i64([1]), "X": 1}, "no input 'X'"),
        ({"x": f32([1])}, "float32"),
        ({"x": i64([1, 2])}, r"\[2\]"),
        ({"x": [1.5]}, "'x': the values do not fit int64"),
        ({"x": [2**70]}, "'x'"),
        ({"x": np.array([object()])}, "'x': expected str"),
        ({"x": np.zeros(1, "datetime64[s]")}, "'x': ONNX has no type"),
        ({"x": None}, "'x'"),
    ],
)
def test_bad_inputs(feed, message):
    session = identity(i64([0]))
    with pytest.raises(onnxrun.InvalidInput, match=message):
        session.run(None, feed)
    assert_same(session.run(None, {"x": i64([1])}), [i64([1])])


def test_bad_models_and_options(tmp_path):
    with pytest.raises(OSError, match="absent.onnx"):
        onnxrun.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(onnxrun.InvalidModel):
        onnxrun.InferenceSession(b"not a model")
    with pytest.raises(TypeError, match="a path or bytes"):
        onnxrun.InferenceSession(3)
    with pytest.raises(onnxrun.Unsupported, match="Imaginary"):
        load(node("Imaginary"), {"x": X})
    with pytest.raises(onnxrun.InvalidArgument, match="precision"):
        two_outputs(precision="f16")
    with pytest.raises(MemoryError):
        run(node("Relu"), {"x": np.zeros(1 << 20, np.float32)}, memory_limit=1 << 20)


def test_outputs_are_the_callers_own():
    session = two_outputs()
    kept = [session.run(None, {"x": X + step})[1] for step in range(5)]
    assert not any(array.flags.owndata for array in kept)
    kept[0][...] = 7
    session.trim()
    del session
    gc.collect()
    assert_same(kept, [np.full_like(X, 7)] + [abs(X + step) for step in range(1, 5)])


def test_writing_to_an_output_changes_neither_an_input_nor_a_weight():
    session = load([], {"x": X}, outputs="x w", constants={"w": X})
    x = X.copy()
    for output in session.run(None, {"x": x}):
        output[...] = 0
    assert_same(session.run(None, {"x": x}), [X, X])


def test_runs_leak_no_references():
    session, x = two_outputs(profile=True), X.copy()
    before = sys.getrefcount(x), sys.getallocatedblocks()
    for _ in range(1000):
        session.run(None, {"x": x})
        session.run(["z"], {"x": x.T})
    assert sys.getrefcount(x) == before[0]
    assert sys.getallocatedblocks() - before[1] < 300


def test_the_options_of_onnx_runtime():
    options = onnxrun.SessionOptions()
    options.intra_op_num_threads = 2
    options.enable_profiling = True
    options.graph_optimization_level = onnxrun.GraphOptimizationLevel.ORT_DISABLE_ALL
    with pytest.raises(AttributeError):
        options.optimized_model_filepath = "optimised.onnx"
    with pytest.warns(UserWarning, match="no TensorrtExecutionProvider"):
        session = two_outputs(sess_options=options, providers=[("TensorrtExecutionProvider", {})])
    session.run(None, {"x": X})
    assert [step.op for step in session.get_profile().steps] == ["Relu", "Neg", "Abs"]


def test_threads_share_a_session():
    session = two_outputs(threads=2)
    inputs = [random(50_000 + index) for index in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(["z"], {"x": x})[0], inputs))
    assert_same(results, [abs(x) for x in inputs])


@pytest.mark.parametrize("through_options", [False, True])
def test_another_thread_runs_meanwhile_and_can_cancel(through_options):
    session, options = endless(), onnxrun.RunOptions()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(session.run, None, FOREVER, options)
        time.sleep(0.02)
        assert_same(session.run(None, {"n": i64(1), "x": X}), [-X])
        while not future.done():
            if through_options:
                options.terminate = True
            else:
                session.cancel()
        assert isinstance(future.exception(), onnxrun.Cancelled)


def made_quick(session):
    for _ in range(50):
        session.run(None, {"n": i64(0), "x": X})
    return session


def test_a_long_run_after_quick_ones_finishes():
    assert_same(made_quick(endless()).run(None, {"n": i64(1_000_000), "x": X}), [X])


def test_a_run_after_quick_ones_can_be_cancelled():
    session = made_quick(endless())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(session.run, None, FOREVER)
        while not future.done():
            session.cancel()
        assert isinstance(future.exception(), onnxrun.Cancelled)


@pytest.mark.parametrize(("quick", "delay"), [(False, 0.1), (True, 0.1), (True, 0.005)])
def test_ctrl_c_ends_a_run(quick, delay):
    session = made_quick(endless()) if quick else endless()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run(None, FOREVER)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_same(session.run(None, {"n": i64(2), "x": X}), [X])


@contextlib.contextmanager
def signals_every(seconds, number, handler):
    def send():
        while not done.wait(seconds):
            signal.pthread_kill(threading.main_thread().ident, number)

    done, previous = threading.Event(), signal.signal(number, handler)
    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(number, previous)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_run_goes_on_after_a_handled_signal(number):
    """One that started over after each of these signals would never end."""
    session, handled = endless(), []

    def handler(*_):
        handled.extend(session.run(None, {"n": i64(1), "x": X}))
        assert len(handled) < 2000

    with signals_every(0.005, number, handler):
        assert_same(session.run(None, {"n": i64(2_000_000), "x": X}), [X])
    assert len(handled) > 1
    assert_same(handled[0], -X)


@pytest.mark.parametrize("threads", [1, 3])
def test_any_handler_that_raises_ends_a_run_in_one_long_step(threads):
    def handler(*_):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise TimeoutError

    nodes = [node("Expand", "x shape", "vast"), node("ReduceSumSquare", "vast")]
    feed = {"x": random(64, 1, 4096), "shape": i64([64, 2**24, 4096])}
    session = load(nodes, feed, threads=threads)
    with pytest.raises(TimeoutError), signals_every(0.1, signal.SIGUSR1, handler):
        session.run(None, feed)


def test_sessions_share_a_pool():
    def thread_count():
        return len(os.listdir("/proc/self/task"))

    pool, x = onnxrun.ThreadPool(3), random(500_000)
    before = thread_count()
    sessions = [two_outputs(threads=pool) for _ in range(3)]
    assert pool.threads == 3
    assert thread_count() <= before
    copies = pickle.loads(pickle.dumps(sessions))
    assert thread_count() <= before + 2
    del pool
    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        for outputs in callers.map(lambda s: s.run(None, {"x": x}), (sessions + copies) * 10):
            assert np.array_equal(outputs, [-np.maximum(x, 0), abs(x)])
    with pytest.raises(onnxrun.InvalidArgument, match="-1 threads"):
        onnxrun.ThreadPool(-1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_session_survives_a_fork():
    session, x = two_outputs(threads=2), random(500_000)
    session.run(None, {"x": x})
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(20)
            status = not np.array_equal(session.run(["z"], {"x": x})[0], abs(x))
            del session
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_pickle_carries_the_model_and_the_options(tmp_path):
    copy = pickle.loads(pickle.dumps(two_outputs(extra_outputs=["t"])))
    assert_same(copy.run(["t"], {"x": X}), [np.maximum(X, 0)])

    path = tmp_path / "model.onnx"
    model = make_model(node("Add", "x w"), {"x": X}, constants={"w": X})
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    session = onnxrun.InferenceSession(path)
    pickled = pickle.dumps(session)
    assert_same(pickle.loads(pickled).run(None, {"x": X}), [2 * X])
    onnx.save(make_model(node("Neg"), {"x": X}), path)
    assert_same(pickle.loads(pickled).run(None, {"x": X}), [2 * X])
    with pytest.raises(pickle.PicklingError, match="has changed"):
        pickle.dumps(session)


def test_the_backend():
    assert onnxrun.backend.supports_device("CPU")
    assert_same(list(onnxrun.backend.run_node(node("Add", "a b"), [X, X])), [2 * X])
    prepared = onnxrun.backend.prepare(make_model(node("Neg"), {"x": X}))
    for inputs in (X, [X], {"x": X}):
        assert_same(list(prepared.run(inputs)), [-X])


def test_metadata():
    model = make_model(node("Relu"), {"x": f32(0)})
    assert load(model).get_modelmeta() == onnxrun.ModelMetadata("", "", "", "graph", 0, {})
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "a\0b", 7
    properties = {"names": "{0: 'Bär'}", "": "", "cut": "x\0y"}
    onnx.helper.set_model_props(model, properties)
    expected = onnxrun.ModelMetadata("p", "d", "a", "graph", 7, properties | {"cut": "x"})
    assert load(model).get_modelmeta() == expected
