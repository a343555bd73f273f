"""onnxrun.ort beside ONNX Runtime: each case runs on both, and must give the same."""

import json
import queue
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxrun import ort
from onnxrun.ort import errors
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors
from support import f32, i64, random

onnxruntime.set_default_logger_severity(4)
X = random(3, 2)


def model(text):
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3, "example": 1]> g '
    return onnx.parser.parse_model(header + text).SerializeToString()


PAIR = model("(float[N, 2] x) => (float[N, 2] y, float[N, 2] z) { y = Neg(x) z = Abs(x) }")
NEGATE = model("(int64 x) => (int64 y) { y = Neg(x) }")
RESHAPE = model("(float[N, 2] x, int64[2] p) => (float[?, ?] y) { y = Reshape(x, p) }")
GATHER = model("(float[N, 2] x, int64[2] p) => (float[?, ?] y) { y = Gather(x, p) }")
NOISE = model("(float[N, 2] x) => (float[N, 2] y) { y = RandomNormalLike(x) }")
CLASSES = model(
    """(float[N, 2] x) => (seq(map(string, float)) y, seq(map(int64, float)) z, seq(float[]) s) {
    y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x)
    z = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(x)
    s = SequenceConstruct(x, x) }""".replace("float))", "float[]))")
)
FEATURES = model(
    """(map(string, float[]) m) => (float[1, 2] y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }"""
)
DEFAULTED = model(
    """(float[2] x, float[2] w, optional(float[2]) o) => (float[2] y, bool h)
    <float[2] w = {1, 2}> { y = Add(x, w) h = OptionalHasElement(o) }"""
)


def plain(seen):
    if isinstance(seen, np.ndarray):
        return seen.dtype, seen.shape, seen.tolist()
    return [plain(item) for item in seen] if isinstance(seen, list) else seen


def on_both(case):
    """Makes a test of a function that takes the package, and returns what it has seen."""

    def test():
        assert plain(case(ort)) == plain(case(onnxruntime))

    return test


def ports(arguments):
    return [(port.name, port.type, port.shape) for port in arguments]


def options(package, **fields):
    made = package.SessionOptions()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def bound(package, *steps):
    session = package.InferenceSession(PAIR)
    binding = session.io_binding()
    for method, *arguments in steps:
        getattr(binding, method)(*arguments)
    session.run_with_iobinding(binding)
    return binding


def terminated(package):
    run_options = package.RunOptions()
    run_options.terminate = True
    return run_options


def test_the_release_is_the_one_that_is_compared_with():
    assert ort.__version__ == ort.get_version_string() == onnxruntime.__version__


def test_every_public_name_and_method_is_there():
    left_out = ("ModelPackage", "OrtEpContextData")  # ONNX Runtime itself may lack them
    for name, theirs in vars(onnxruntime).items():
        if name[0] != "_" and callable(theirs) and not name.startswith(left_out):
            assert name in ort.__all__
            for member, value in getattr(theirs, "__members__", {}).items():
                assert int(getattr(getattr(ort, name), member)) == int(value)
    classes = "InferenceSession IOBinding OrtValue OrtDevice SessionOptions RunOptions"
    for name in classes.split():
        public = {member for member in dir(getattr(onnxruntime, name)) if member[0] != "_"}
        assert public <= set(dir(getattr(ort, name)))
    exceptions = [kind for kind in vars(their_errors).values() if isinstance(kind, type)]
    assert {k.__name__ for k in exceptions if issubclass(k, Exception)} == set(errors.__all__)


@on_both
def test_the_defaults_of_options(package):
    seen = []
    for made in package.SessionOptions(), package.RunOptions():
        theirs = getattr(onnxruntime, type(made).__name__)()
        names = [n for n in dir(theirs) if n[0] != "_" and not callable(getattr(theirs, n))]
        seen += [(name, str(getattr(made, name))) for name in names]
    return seen


@on_both
def test_what_a_session_says_of_itself(package):
    proto = onnx.load_from_string(PAIR)
    proto.model_version, proto.doc_string, proto.graph.doc_string = 3, "a model", "a graph"
    helper.set_model_props(proto, {"names": "cat dog"})
    given = options(package, intra_op_num_threads=-1, logid="mine")
    given.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {"use_arena": 1})]
        session = package.InferenceSession(proto.SerializeToString(), given, providers, other=1)
    session.set_providers(["CPUExecutionProvider"])
    about, kept = session.get_modelmeta(), session.get_session_options()
    return [
        len(warned),
        session.get_providers(),
        str(session.get_provider_options()),
        session._model_path,
        session._model_bytes,
        (about.version, about.description, about.graph_description, about.graph_name),
        about.custom_metadata_map["names"],
        str(session.get_inputs()[0]),
        (kept.logid, kept.get_session_config_entry("session.intra_op.allow_spinning")),
        session.end_profiling(),
    ]


SHAPES = [
    "(float[N, 2] x) => (float[] y) { y = Neg(x) }",
    "(float[N, S, 8] x) => (float[] y) { y = Transpose<perm = [1, 2, 0]>(x) }",
    "(float[N, S, 8] x) => (float[batch, length, width] y) { y = Softmax(x) }",
    "(float[?, 3, ?, ?] x) => (float[] y) { y = GlobalAveragePool(x) }",
    "(float[N, 3, W] x) => (float[] y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }",
    "(float[N, 4] x, float[M, 4] w) => (float[] y) { y = Concat<axis = 0>(x, w) }",
    "(float[N, 4] x, float[4, K] w) => (float[] y, int64[] s) { y = MatMul(x, w) s = Shape(y) }",
    "(float[2, 6] x) => (float[] y) <int64[2] p = {3, -1}> { y = Reshape(x, p) }",
    # These look constant over a wide range of sizes.
    """(float[N] x) => (float[] y) <int64[1] a = {480000}>
    { s = Shape(x) m = Max(s, a) y = ConstantOfShape(m) }""",
    "(float[N] x) => (float[] y) <int64[1] a = {0}, int64[1] b = {7}> { y = Slice(x, a, b) }",
    """(float[N] x) => (float[] y) <int64[1] a = {0}, int64[1] b = {9999999}, int64[1] c = {1000}>
    { y = Slice(x, a, b, a, c) }""",
]


@pytest.mark.parametrize(
    "source", [*map(model, SHAPES), CLASSES, FEATURES, DEFAULTED], ids=lambda _: ""
)
def test_types_and_inferred_shapes(source):
    ours, theirs = (package.InferenceSession(source) for package in (ort, onnxruntime))
    for method in "get_inputs", "get_outputs", "get_overridable_initializers":
        assert ports(getattr(ours, method)()) == ports(getattr(theirs, method)())


@on_both
def test_free_dimension_overrides(package):
    proto = onnx.load_from_string(model("(float[N, C, S] x) => (float[N, C, S] y) { y = Neg(x) }"))
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    given = options(package)
    given.add_free_dimension_override_by_name("N", 3)
    given.add_free_dimension_override_by_name("absent", 9)
    given.add_free_dimension_override_by_denotation("data_channel", 2)
    session = package.InferenceSession(proto.SerializeToString(), given)
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        session.run(None, {"x": random(4, 2, 1)})
    return ports(session.get_inputs() + session.get_outputs()) + session.run(
        None, {"x": X[..., None]}
    )


@on_both
def test_editing_a_description_leaves_the_session_alone(package):
    session = package.InferenceSession(PAIR)
    session.get_inputs()[0].shape[0] = session.get_outputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map["new"] = "text"
    return [
        ports(session.get_inputs() + session.get_outputs()),
        session.get_modelmeta().custom_metadata_map,
    ]


@on_both
def test_the_forms_of_a_feed(package):
    pair, negate = package.InferenceSession(PAIR), package.InferenceSession(NEGATE)
    features, defaulted = package.InferenceSession(FEATURES), package.InferenceSession(DEFAULTED)
    return [
        pair.run(("z", "y", "z"), {"x": X[::-1]}),
        pair.run([], {"x": [[1, 2]], "absent": None}),
        pair.run(output_names=["y"], input_feed={"x": [np.ones(2)]}),
        pair.run(None, {"x": package.OrtValue.ortvalue_from_numpy(X)}),
        negate.run(None, {"x": i64([[1, 2]])}),
        negate.run(None, {"x": [1.5]}),
        features.run(None, {"m": {"b": 2.0}}),
        defaulted.run(None, {"x": X[0]}),
        defaulted.run(None, {"x": X[0], "w": X[1], "o": None}),
        defaulted.run(["h"], {"x": X[0], "o": X[2]}),
        package.InferenceSession(CLASSES).run(None, {"x": X}),
    ]


@on_both
def test_ort_values(package):
    array = X.copy()
    value = package.OrtValue.ortvalue_from_numpy(array, "cpu", 0)
    value.update_inplace(X[::-1])
    blank = package.OrtValue.ortvalue_from_shape_and_type([2, 3], onnx.TensorProto.INT32)
    bits = package.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint16), 16)
    shared = package.OrtValue.from_dlpack(array)
    results = package.InferenceSession(PAIR).run_with_ort_values(None, {"x": value})
    *_, sequence = package.InferenceSession(CLASSES).run_with_ort_values(None, {"x": value})
    seen = [array, np.from_dlpack(shared), np.asarray(results[0]), results[1].numpy()]
    for item in value, blank, bits, shared, *results:
        seen += [item.shape(), item.data_type(), item.element_type(), item.tensor_size_in_bytes()]
        seen += [item.device_name(), item.is_tensor(), item.has_value()]
        seen += [item.data_ptr() == array.ctypes.data]
    return [*seen, sequence.is_tensor(), sequence.is_tensor_sequence()]


@on_both
def test_binding_to_the_callers_memory(package):
    x, y, z = X.copy(), np.zeros_like(X), np.zeros_like(X)
    session = package.InferenceSession(PAIR)
    binding = package.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("z", package.OrtValue.ortvalue_from_numpy(z))
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x *= 2
    session.run_with_iobinding(binding, package.RunOptions())
    binding.synchronize_outputs()
    return [first, y, z, binding.get_outputs()[1].data_ptr() == y.ctypes.data]


@on_both
def test_binding_without_buffers(package):
    steps = [("bind_output", "z"), ("bind_output", "y", "cpu"), ("bind_output", "z")]
    empty = ("bind_input", "x", "cpu", 0, np.float32, (0, 2), 0)
    outputs = bound(package, ("bind_cpu_input", "x", X), *steps).get_outputs()
    return [
        [value.numpy() for value in outputs],
        bound(package, empty, *steps).copy_outputs_to_cpu(),
    ]


@on_both
def test_an_output_that_is_bound_over_its_input(package):
    x = X.copy()
    place = ("cpu", 0, np.float32, x.shape, x.ctypes.data)
    session = package.InferenceSession(model("(float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"))
    binding = session.io_binding()
    binding.bind_input("x", *place)
    binding.bind_output("y", *place)
    session.run_with_iobinding(binding)
    return x


@on_both
def test_asynchronous_runs(package):
    session = package.InferenceSession(RESHAPE, options(package, intra_op_num_threads=2))
    answers, seen = queue.Queue(), []
    for shape in [2, 3], [4, 4]:
        feed = {"x": X, "p": i64(shape)}
        session.run_async(["y"], feed, lambda *answer: answers.put(answer), shape)
        results, user_data, error = answers.get(timeout=60)
        seen += [results, user_data, "Reshape" in error]
    return seen


@pytest.mark.usefixtures("in_empty_folder")
@on_both
def test_profiles(package):
    given = options(package, enable_profiling=True, profile_file_prefix="mine")
    session = package.InferenceSession(PAIR, given)
    for _ in range(2):
        session.run(None, {"x": X})
    path = session.end_profiling()
    with open(path) as file:
        events = [SimpleNamespace(**event) for event in json.load(file)]
    nodes = [event for event in events if event.name.endswith("_kernel_time")]
    assert all(event.dur >= 0 and event.ts >= 0 and event.ph == "X" for event in events)
    return [
        path.startswith("mine_"),
        sorted((event.cat, event.args["op_name"], event.args["provider"]) for event in nodes),
        sum(event.name == "model_run" for event in events),
        session.get_profiling_start_time_ns() > 0,
        session.end_profiling(),
    ]


@on_both
def test_subclasses_keep_their_own_attributes(package):
    class Mine(package.InferenceSession):
        def __init__(self, source, **keywords):
            super().__init__(source, **keywords)
            self.session = self._session = self._model = self._options = self._native = None

        def run(self, x):
            return super().run(["y"], {"x": x})

    return Mine(PAIR, providers=["CPUExecutionProvider"]).run(X)


Y = np.zeros((3, 2), np.int32)
FEED = ("bind_cpu_input", "x", X)
FAILURES = [
    lambda p: p.InferenceSession("/no/such.onnx"),
    lambda p: p.InferenceSession(b"junk"),
    lambda p: p.InferenceSession(PAIR[:-9]),
    lambda p: p.InferenceSession(b"<html>not found</html>"),
    lambda p: p.InferenceSession(7),
    lambda p: p.InferenceSession(model("(float[2] x) => (float[2] y) { y = Unknown(x) }")),
    lambda p: p.InferenceSession(model("(float[2] x) => (float[2] y) { y = example.New(x) }")),
    lambda p: p.InferenceSession(model("(float[2] x) => (float[2] y) { y = Neg(w) }")),
    lambda p: p.InferenceSession(PAIR).run(["w"], {"x": X}),
    lambda p: p.InferenceSession(PAIR).run(None, {}),
    lambda p: p.InferenceSession(PAIR).run(None, {"w": [1]}),
    lambda p: p.InferenceSession(PAIR).run(None, {"x": X, "w": X}),
    lambda p: p.InferenceSession(PAIR).run(None, {"x": X.astype(float)}),
    lambda p: p.InferenceSession(PAIR).run(None, {"x": X.T}),
    lambda p: p.InferenceSession(PAIR).run(None, {"x": X}, terminated(p)),
    lambda p: p.InferenceSession(PAIR).run_async(None, {}, print, None),
    lambda p: p.InferenceSession(RESHAPE).run(None, {"x": X, "p": i64([4, 4])}),
    lambda p: p.InferenceSession(GATHER).run(None, {"x": X, "p": i64([4, 4])}),
    lambda p: options(p, unknown=1),
    lambda p: options(p).get_session_config_entry("absent"),
    lambda p: options(p).add_session_config_entry("key", 1),
    lambda p: options(p).register_custom_ops_library("/no/such.so"),
    lambda p: p.RunOptions().get_run_config_entry("absent"),
    lambda p: p.OrtValue.ortvalue_from_numpy(np.array(["text"])),
    lambda p: p.OrtValue.ortvalue_from_numpy(X, "cuda", 0),
    lambda p: p.OrtValue.ortvalue_from_numpy(X).update_inplace(f32([1])),
    lambda p: bound(p, FEED),
    lambda p: bound(p, ("bind_output", "y")),
    lambda p: bound(p, ("bind_cpu_input", "w", X)),
    lambda p: bound(p, FEED, ("bind_output", "w")),
    lambda p: bound(p, FEED, ("bind_output", "y", "cpu", 0, np.int32, (3, 2), Y.ctypes.data)),
    lambda p: bound(p, FEED, ("bind_output", "y", "cpu", 0, np.float32, (2, 2), Y.ctypes.data)),
    lambda p: bound(p, FEED, ("bind_output", "y", "cpu", 0, np.float32, (3, 2), 0)),
    lambda p: p.InferenceSession(PAIR).run_with_iobinding(p.InferenceSession(PAIR).io_binding()),
]


@pytest.mark.parametrize("fail", FAILURES, ids=range(len(FAILURES)))
def test_a_handler_for_their_exception_catches_ours(fail):
    with pytest.raises(Exception) as theirs:
        fail(onnxruntime)
    with pytest.raises(getattr(errors, theirs.type.__name__, theirs.type)):
        fail(ort)


def test_a_seed_makes_sessions_repeat(monkeypatch):
    def draw():
        session = ort.InferenceSession(NOISE)
        return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

    monkeypatch.setattr(ort.environment.defaults, "seed", None)
    assert draw() != draw()
    ort.set_seed(0)
    first, second = draw()
    assert first != second
    assert draw() == [first, second]
    ort.set_seed(1)
    assert draw()[0] != first


def test_what_would_change_results_is_refused():
    compiled = options(ort)
    compiled.add_session_config_entry("ep.context_enable", "1")
    for attempt in (
        lambda: options(ort).add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X)),
        lambda: ort.RunOptions().add_active_adapter(None),
        lambda: ort.InferenceSession(PAIR, compiled),
        lambda: ort.SparseTensor.sparse_coo_from_numpy(),
        lambda: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint8), 22),
        ort.LoraAdapter,
    ):
        with pytest.raises(errors.NotImplemented, match="is not supported"):
            attempt()
