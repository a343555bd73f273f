"""Reading the bytes of a model: damaged files, the forms of tensors, and external data."""

import os
import resource
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxrun
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_same, check, f32, fails, i64, make_model, node, random, run

WEIGHT = random(3, 100)


def field(number, content):
    """A length-prefixed protobuf field."""
    encoded = bytearray()
    for value in (number << 3 | 2, len(content)):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded) + content


def model_of(*tensors):
    model = make_model([], outputs=[tensor.name for tensor in tensors])
    model.graph.initializer.extend(tensors)
    return model


RELU = make_model(node("Relu"), {"x": WEIGHT}).SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x08\x07", "no graph"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (b"\x93NUMPY\x01\x00", "NumPy array"),
        (RELU[:30], r"at byte \d+.*truncated"),
        (RELU + field(7, b""), "graph occurs twice"),
        (RELU.replace(b"Relu", b"Re\0u"), "op_type holds a NUL"),
        (b"\x38\x01", "graph has the wrong encoding"),
        (field(7, field(5, field(1, b"\x80"))), "malformed"),
    ],
)
def test_damaged_files(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    for source in (content, tmp_path / "model.onnx"):
        with pytest.raises(onnxrun.InvalidModel, match=message):
            onnxrun.InferenceSession(source)


def test_every_truncation_is_an_error():
    for size in range(len(RELU)):
        with pytest.raises(onnxrun.InvalidModel):
            onnxrun.InferenceSession(RELU[:size])


def test_unknown_fields_are_skipped():
    session = onnxrun.InferenceSession(RELU + field(999, b"\0\xff"))
    assert_same(session.run(None, {"x": WEIGHT}), [np.maximum(WEIGHT, 0)])


def test_deep_messages_are_refused():
    nested = b""
    for _ in range(2000):
        nested = field(4, field(1, nested))
    with pytest.raises(onnxrun.LimitExceeded, match="nested more than 100"):
        onnxrun.InferenceSession(field(7, field(11, field(2, nested))))


def test_a_degenerate_file_cannot_take_much_memory():
    with pytest.raises(onnxrun.LimitExceeded, match="times the size of the file"):
        onnxrun.InferenceSession(field(7, field(5, b"") * 1_000_000))


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(onnxrun.Error, match="folder"):
        onnxrun.InferenceSession(tmp_path)
    with pytest.raises(OSError, match="No such file"):
        onnxrun.InferenceSession(tmp_path / "absent.onnx")


def test_a_pipe(tmp_path):
    weight = random(300, 300)
    content = model_of(numpy_helper.from_array(weight, "w")).SerializeToString()
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content])
    writer.start()
    session = onnxrun.InferenceSession(tmp_path / "pipe")
    writer.join()
    assert_same(session.run(None, {}), [weight])


@pytest.mark.parametrize("number", [n for n in range(1, 27) if n != TensorProto.STRING])
@pytest.mark.parametrize("count", [0, 7, 131])
def test_raw_and_typed_data(number, count):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    values = np.resize([1, 1, 0.5, 2] if dtype == ml_dtypes.float8_e8m0fnu else [1, 0, -1], count)
    values = values.astype(dtype)
    typed = helper.make_tensor("typed", number, [count], values)
    assert not typed.raw_data
    outputs = run(model_of(numpy_helper.from_array(values, "raw"), typed))
    assert [(y.dtype, y.tobytes()) for y in outputs] == [(dtype, values.tobytes())] * 2


def test_float_data_in_several_runs():
    tensor = TensorProto(name="w", data_type=1, dims=[2], float_data=[1]).SerializeToString()
    graph = field(5, tensor + field(4, f32(2).tobytes())) + field(12, field(1, b"w"))
    assert_same(onnxrun.InferenceSession(field(7, graph)).run(None, {}), [f32([1, 2])])


def test_strings_and_bools():
    text = TensorProto(name="s", data_type=8, dims=[3], string_data=[b"", b"a\0b", "é".encode()])
    flags = TensorProto(name="b", data_type=9, dims=[3], raw_data=b"\0\1\xff")
    strings, bools = run(model_of(text, flags))
    assert (strings.tolist(), bools.tobytes()) == (["", "a\0b", "é"], b"\0\1\1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2], "raw_data": bytes(7)}, "needs 8 bytes.*has 7"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "needs 8 bytes.*has 12"),
        ({"dims": [2], "float_data": [1, 2], "data_type": 6}, "int32_data has 0"),
        ({"dims": [2**40]}, "needs 4398046511104 bytes"),
        ({"dims": [2**40, 2**40, 0]}, "past the limit"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [1] * 17}, "rank 17"),
        ({"data_type": 99}, "unknown element type 99"),
        ({"dims": [2], "data_type": 8, "string_data": [b""]}, "has 1 strings"),
    ],
)
def test_bad_tensors(fields, message):
    fails(f"'w'.*{message}", model_of(TensorProto(**{"name": "w", "data_type": 1} | fields)))


def sparse(indices, shape):
    values = numpy_helper.from_array(f32([5, 6]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(i64(indices)), shape)


def sparse_model(indices, shape):
    model = make_model([], outputs="w")
    model.graph.sparse_initializer.append(sparse(indices, shape))
    return model


def test_sparse_tensors():
    dense = f32([[0, 5, 0], [0, 0, 6]])
    check(sparse_model([1, 5], [2, 3]), {}, dense)
    check(sparse_model([[0, 1], [1, 2]], [2, 3]), {}, dense)
    check(node("Constant", "", sparse_value=sparse([1, 5], [2, 3])), {}, dense)
    fails("index 3 is out of range", sparse_model([[0, 1], [0, 3]], [2, 3]))
    fails("do not fit", sparse_model([1], [2, 3]))
    fails("expands past", sparse_model([1, 5], [2**15, 2**15]), error=onnxrun.LimitExceeded)


def external(folder, location="weights.bin", **entries):
    tensor = TensorProto(name="w", data_type=1, dims=WEIGHT.shape, data_location=1)
    for key, value in ({"location": location} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model_of(tensor).SerializeToString())
    return folder / "model.onnx"


def assert_loads(source, **options):
    assert_same(onnxrun.InferenceSession(source, **options).run(None, {}), [WEIGHT])


def test_external_data(tmp_path):
    (tmp_path / "a..b").mkdir()
    (tmp_path / "a..b" / "w").write_bytes(b"odd" + WEIGHT.tobytes() + b"more")
    assert_loads(external(tmp_path, "a..b/w", offset=3))
    path = external(tmp_path, "./a..b/w", offset=3, length=WEIGHT.nbytes)
    assert_loads(path)
    assert_loads(path.read_bytes(), external_data_folder=str(tmp_path))
    with pytest.raises(onnxrun.InvalidArgument, match="external_data_folder"):
        onnxrun.InferenceSession(path.read_bytes())


def test_the_hugging_face_cache_layout(tmp_path):
    external(tmp_path / "blobs").rename(tmp_path / "blobs" / "1f")
    (tmp_path / "blobs" / "2e").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to("../blobs/1f")
    (tmp_path / "snapshot" / "weights.bin").symlink_to("../blobs/2e")
    assert_loads(tmp_path / "snapshot" / "model.onnx")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": ""}, "relative path"),
        ({"location": "../model-other/secret"}, "relative path"),
        ({"location": "ABSOLUTE"}, "relative path"),
        ({"location": "link"}, "out of the model's folder"),
        ({"location": "linked_folder/secret"}, "out of the model's folder"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "absent"}, "absent.*No such file"),
        ({"location": "pointer"}, "Git LFS"),
        ({"offset": 1}, "past the end"),
        ({"offset": 2**64 + 5}, "past the end"),
        ({"offset": -1}, "not a count"),
        ({"length": 8}, "needs 1200 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    folder, other = tmp_path / "model", tmp_path / "model-other"
    for place, name in ((folder, "weights.bin"), (other, "secret")):
        place.mkdir()
        (place / name).write_bytes(WEIGHT.tobytes())
    (folder / "link").symlink_to(other / "secret")
    (folder / "linked_folder").symlink_to(other)
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    os.mkfifo(folder / "pipe")
    if entries.get("location") == "ABSOLUTE":
        entries = {"location": folder / "weights.bin"}
    with pytest.raises(onnxrun.Error, match=message):
        onnxrun.InferenceSession(external(folder, **entries))


def test_files_may_change_after_loading(tmp_path):
    model = make_model(node("MatMul", "x w"), {"x": f32(np.eye(3))}, constants={"w": WEIGHT})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    session = onnxrun.InferenceSession(tmp_path / "m.onnx")
    for name in ("m.onnx", "w.bin"):
        os.truncate(tmp_path / name, 0)
    assert_same(session.run(None, {"x": f32(np.eye(3))}), [WEIGHT])


@pytest.mark.parametrize("padding", range(4070, 4100, 3))
def test_fields_that_straddle_two_reads_of_the_file(tmp_path, padding):
    model = make_model(node("Transpose", "w", "y" * 5000, perm=[1, 0]), constants={"w": WEIGHT})
    model.producer_name = "p" * padding
    onnx.save(model, tmp_path / "m.onnx")
    assert_same(onnxrun.InferenceSession(tmp_path / "m.onnx").run(None, {}), [WEIGHT.T])


def test_more_files_than_the_process_may_have_open(tmp_path):
    weights = {f"w{index}": random(20, 20, seed=index) for index in range(150)}
    nodes = [node("MatMul", f"x {name}", f"y{name}") for name in weights]
    x = {"x": f32(np.eye(20))}
    model = make_model(nodes, x, [f"y{name}" for name in weights], weights)
    onnx.save(model, tmp_path / "m", save_as_external_data=True, all_tensors_to_one_file=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(os.listdir("/proc/self/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 50, limits[1]))
    try:
        session = onnxrun.InferenceSession(tmp_path / "m")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(os.listdir("/proc/self/fd")) == in_use
    assert_same(session.run(None, x), list(weights.values()))


def test_a_model_in_onnx_runtimes_own_format_is_named():
    with pytest.raises(onnxrun.InvalidModel, match=r"\.ort format"):
        onnxrun.InferenceSession(b"\x14\0\0\0ORTM" + bytes(40))
