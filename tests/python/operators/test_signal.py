"""DFT, STFT and MelWeightMatrix, against NumPy's FFT."""

import numpy as np
import pytest
from support import check_op, f32, fails_op, i32, i64, node, random, reference, run


def joined(x):
    return x[..., 0].astype(complex) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def parted(spectrum, dtype):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 15, 20, 49, 97, 101, 400, 512, 1009, 2 * 103])
def test_dft_of_any_length(length):
    x = random(11, length, 2, dtype=np.float64)
    check_op("DFT", [x], parted(np.fft.fft(joined(x)), x.dtype), atol=1e-11)
    check_op("DFT", [x], parted(np.fft.ifft(joined(x)), x.dtype), atol=1e-13, inverse=1)


@pytest.mark.parametrize(("axis", "length"), [(0, 7), (1, 6), (1, 33), (-2, 10), (-2, 1)])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float16, 1e-3)])
def test_one_sided_dft_pads_and_cuts(axis, length, dtype, rtol):
    real, spectrum = random(5, 9, 6, 1, dtype=dtype), random(5, 9, 6, 2, dtype=dtype)
    others, along = [i32(length), i64(axis)], axis % 4
    forward = parted(np.fft.rfft(joined(real).real, length, along), dtype)
    check_op("DFT", [real, *others], forward, rtol, 1e-7, onesided=1)
    backward = np.fft.irfft(joined(spectrum), length, along)[..., None].astype(dtype)
    check_op("DFT", [spectrum, *others], backward, rtol, 1e-7, onesided=1, inverse=1)


def test_one_long_signal():
    x = random(1, 70000, 1)
    check_op("DFT", [x], parted(np.fft.fft(joined(x)), x.dtype), 2e-7, 1e-7)


def test_a_nan_stays_in_its_own_signal():
    x = random(4, 16, 1)
    x[2, 5] = np.nan
    (y,) = run(node("DFT"), {"x": x})
    assert np.isnan(y).any((1, 2)).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("length", "step", "parts"), [(20, 5, 1), (400, 160, 1), (107, 200, 2), (64, 2**62, 1)]
)
def test_stft(length, step, parts):
    x, window = random(2, 4000, parts), f32(np.hanning(length))
    frames = np.lib.stride_tricks.sliding_window_view(joined(x), length, 1)[:, ::step]
    check_op(
        "STFT", [x, step, None, length], parted(np.fft.fft(frames), x.dtype), 2e-7, 1e-7, onesided=0
    )
    expected = parted(np.fft.fft(frames * window)[..., : length // 2 + 1], x.dtype)
    check_op("STFT", [x[..., 0] if parts == 1 else x, step, window], expected, 2e-7, 1e-7)


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16000, 20.0, 8000.0), (13, 63, 8000, 300.0, 3400.0)],
)
def test_mel_weight_matrix(bands, length, rate, low, high):
    inputs = dict(zip("abcde", [bands, length, rate, low, high]))
    (expected,) = reference(node("MelWeightMatrix", "a b c d e"), inputs)
    check_op("MelWeightMatrix", list(inputs.values()), expected)


def test_mel_bands_past_the_spectrum_are_empty():
    (y,) = run(node("MelWeightMatrix", "a b c d e"), dict(zip("abcde", [8, 16, 100, 1e20, 1e30])))
    assert y.shape == (9, 8) and not y.any()


@pytest.mark.parametrize(
    ("message", "op", "inputs"),
    [
        ("real", "DFT", [random(1, 4, 3)]),
        ("cannot be transformed", "DFT", [random(1, 4, 2), None, -1]),
        ("cannot have length 0", "DFT", [random(1, 4, 2), 0]),
        ("cannot have length", "DFT", [random(1, 4, 2), 2**62]),
        ("do not fit", "STFT", [random(1, 8, 1), 0, None, 4]),
        ("do not fit", "STFT", [random(1, 8, 1), 1, None, 9]),
        ("must have shape", "STFT", [random(1, 8, 1), 1, random(3), 4]),
        ("sample rate", "MelWeightMatrix", [4, 16, 0, 0.0, 1.0]),
    ],
)
def test_refusals(message, op, inputs):
    fails_op(message, op, inputs)
