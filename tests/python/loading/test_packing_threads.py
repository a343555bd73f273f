"""Loading on several threads gives the model that one thread does."""

import numpy as np
import onnx
import onnxrun
import pytest
from support import make_model, node, random

WIDTH = 512


def layers(dtype):
    """Weights of their own, a shared one, a shared bias, a large one, and one left unpacked."""
    constants = {f"w{index}": random(WIDTH, WIDTH, seed=index) / 20 for index in range(6)}
    constants |= {"bias": random(WIDTH), "wide": random(WIDTH, 17001), "plain": random(40, 17001)}
    nodes = [
        node("Gemm", f"t{index} w{weight} bias", f"t{index + 1}", transB=index % 2)
        for index, weight in enumerate((0, 1, 2, 3, 4, 5, 0))
    ]
    nodes += [node("MatMul", "t7 wide", "sums"), node("Add", "sums plain")]
    constants = {name: value.astype(dtype) for name, value in constants.items()}
    feed = {"t0": random(1, WIDTH, dtype=dtype)}
    return make_model(nodes, feed, constants=constants), feed


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_number_of_threads_gives_the_same_bits(dtype, tmp_path):
    model, feed = layers(dtype)
    serialised = model.SerializeToString()
    onnx.save(model, tmp_path / "model.onnx")
    [expected] = onnxrun.InferenceSession(serialised, threads=1).run(None, feed)
    assert np.isfinite(expected).all()
    for source, threads in (serialised, 3), *((tmp_path / "model.onnx", n) for n in (1, 2, 7)):
        [y] = onnxrun.InferenceSession(source, threads=threads).run(None, feed)
        assert y.tobytes() == expected.tobytes()


def test_a_failure_on_any_thread_is_reported():
    weights = {f"w{index}": random(WIDTH, WIDTH, seed=index) for index in range(12)}
    nodes = [node("MatMul", f"t{index} w{index}", f"t{index + 1}") for index in range(12)]
    model = make_model(nodes, {"t0": random(1, WIDTH)}, constants=weights).SerializeToString()
    with pytest.raises(onnxrun.OutOfMemory, match="MatMul"):
        onnxrun.InferenceSession(model, threads=4, memory_limit=8 << 20)
