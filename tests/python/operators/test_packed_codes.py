"""Pack, Unpack and DequantizePacked, and the ways that files hold 6-bit floats."""

import ml_dtypes
import numpy as np
import onnxrun
import pytest
from onnx import helper
from support import check, check_op, f32, fails, fails_op, make_model, node, reference

GROUPINGS = [{"bits": bits} for bits in (1, 3, 4, 7, 8)]
GROUPINGS += [{"radix": r, "group_size": g} for r, g in [(3, 5), (5, 27), (256, 7), (2, 62)]]


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_pack_and_unpack(grouping, word, axis):
    radix = grouping.get("radix") or 1 << grouping["bits"]
    codes = np.random.default_rng(0).integers(0, radix, (3, 70, 11), np.uint8)
    pack = node("Pack", axis=axis, output_type=word, **grouping)
    (words,) = check(pack, {"x": codes}, *reference(pack, {"x": codes}))
    check_op("Unpack", [words, codes.shape[axis]], codes, axis=axis, **grouping)


def test_bad_groupings_are_refused():
    x = np.zeros(4, np.uint8)
    fails_op("either", "Pack", [x])
    fails_op("either", "Pack", [x], bits=2, radix=3, group_size=2)
    fails_op("8 bits", "Pack", [x], bits=9)
    fails_op("63 bits", "Pack", [x], radix=2, group_size=63)
    fails_op("words", "Unpack", [x, 9], bits=4)
    fails_op("negative", "Unpack", [x, -1], bits=4)


# The elements and the bytes of a block.
FORMATS = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20)}
FORMATS |= {"q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)}
FORMATS |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)}
FORMATS |= {"q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)}
FORMATS |= {"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("output", [1, 10])
def test_gguf_blocks_of_random_bytes(name, output):
    elements, size = FORMATS[name]
    feed = {"x": np.random.default_rng(1).integers(0, 256, 200 * size, np.uint8)}
    attributes = {"format": f"gguf:{name}", "shape": [100, 2 * elements], "output_dtype": output}
    decode = node("DequantizePacked", **attributes)
    check(decode, feed, *reference(decode, feed))


def test_bad_payloads_are_refused():
    x = np.zeros(18, np.uint8)
    fails_op("whole blocks", "DequantizePacked", [x], format="gguf:q4_0", shape=[2, 16])
    fails_op("36", "DequantizePacked", [x], format="gguf:q4_0", shape=[2, 32])
    codebook = node("DequantizePacked", format="gguf:iq2_xs", shape=[256])
    fails("iq2_xs", codebook, {"x": x}, onnxrun.Unsupported)


@pytest.mark.parametrize("dtype", [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
@pytest.mark.parametrize("count", [1, 2, 3, 64])
def test_six_bit_floats_in_a_file(dtype, count):
    x = np.arange(63, 63 - count, -1, dtype=np.uint8).view(dtype)
    model = make_model(node("Cast", to=1), constants={"x": x})
    check(model, {}, f32(x))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.int32_data.extend(x.view(np.uint8).tolist())
    check(model, {}, f32(x))
    check_op("DequantizeLinear", [x, f32(2)], 2 * f32(x))
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    check_op("QuantizeLinear", [2 * f32(x), f32(2)], x, output_dtype=code)
