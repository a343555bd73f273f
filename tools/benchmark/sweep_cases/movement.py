"""Operators that move, select, resample or generate elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper

from .case import Case, Fixed, Size, indices, uniform


def views(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    image, tokens = uniform(*size.image), uniform(*size.tokens)
    for op in ("Identity", "Flatten", "Squeeze", "Shape", "Size", "Dropout"):
        yield Case(op, image)
    yield Case("Reshape", image, [0, -1, 2])
    yield Case("Unsqueeze", image, [1])
    yield Case("Transpose to channels last", image, perm=[0, 2, 3, 1])
    yield Case("Transpose reversed", image)
    yield Case("Transpose heads", tokens.reshape(*size.tokens[:2], -1, 8), perm=[0, 2, 1, 3])
    yield Case(
        "Transpose pixels u8",
        indices(256, 6 * height, 6 * width, 3, dtype=np.uint8),
        perm=[2, 0, 1],
    )
    yield Case("Transpose i64", indices(99, *size.tokens), perm=[0, 2, 1])
    yield Case("Slice crop", image, [1, 2], [-3, -1], [2, 3])
    yield Case("Slice every other", image, [0, 1], [height, width], [2, 3], [2, 2])
    yield Case("Slice reversed", tokens, [-1], [-9999], [2], [-1])
    yield Case("Split last", tokens, outputs=4, axis=-1, num_outputs=4)
    yield Case("Split boxes", image.reshape(-1, 4), outputs=4, axis=1, num_outputs=4)
    yield Case("Expand outer", uniform(1, 1, height, width), list(size.image))
    yield Case("Expand inner", uniform(batch, channels, height, 1), list(size.image))


def rearrangements(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    image, tokens = uniform(*size.image), uniform(*size.tokens)
    yield Case("Concat channels", image, uniform(batch, 9, height, width), axis=1)
    yield Case("Concat last", tokens, uniform(*size.tokens[:2], 40), axis=-1)
    yield Case(
        "Concat columns", *(uniform(image.size // 4, 1, seed=seed) for seed in range(4)), axis=1
    )
    yield Case("Tile", uniform(batch, channels, height // 2, width // 3), [1, 1, 2, 3])
    yield Case("DepthToSpace", image, blocksize=2, mode="CRD")
    yield Case("SpaceToDepth", image, blocksize=2)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Case(f"Pad {mode}", image, [0, 0, 1, 2, 0, 0, 2, 1], mode=mode)
    yield Case("Pad signal", uniform(1, 1, image.size), [0, 0, 200, 0, 0, 200], mode="reflect")
    yield Case("Pad channels", image, [0, 3, 0, 0, 0, 5, 0, 0])
    yield Case("CenterCropPad", image, [height - 9, width + 4], axes=[2, 3])
    yield Case("Trilu", tokens, 1)
    yield Case(
        "ReverseSequence",
        tokens,
        indices(size.tokens[1], size.tokens[0]),
        batch_axis=0,
        time_axis=1,
    )
    blocks = uniform(batch, channels // 4 * 9, height * width // 4)
    yield Case("Col2Im", blocks, [height, width], [3, 3], strides=[2, 2], pads=[1] * 4)
    parts = tuple(uniform(*size.tokens[1:], seed=seed) for seed in range(4))
    yield Case("SplitToSequence", tokens, 10, axis=1)
    yield Case("ConcatFromSequence", parts, axis=1)
    yield Case("SequenceConstruct", *parts)
    yield Case("SequenceAt", parts, 2)
    yield Case("SequenceInsert", parts, parts[0])
    yield Case("SequenceErase", parts)
    yield Case("SequenceLength", parts)


def selections(size: Size) -> Iterator[Case]:
    batch, length, features = size.tokens
    tokens, count = uniform(*size.tokens), batch * length * features
    yield Case("Gather embeddings", uniform(5000, features), indices(5000, batch, length))
    yield Case("Gather last", tokens, indices(features, features // 2), axis=-1)
    yield Case("Gather one", tokens, 3, axis=1)
    yield Case("Gather boxes", uniform(count // 40, 4), indices(count // 40, count // 20))
    for name, axis in (("last", 2), ("sequence", 1)):
        chosen = indices(size.tokens[axis], *size.tokens)
        yield Case(f"GatherElements {name}", tokens, chosen, axis=axis)
        yield Case(
            f"ScatterElements add {name}", tokens, chosen, tokens, axis=axis, reduction="add"
        )
    yield Case(
        "ScatterElements",
        tokens,
        indices(features, batch, length, 50),
        uniform(batch, length, 50),
        axis=2,
    )
    order = uniform(*size.tokens, seed=1).argsort()
    yield Case("Scatter", tokens, order, tokens, opset=10, axis=2)
    points = np.stack([indices(limit, count // 8) for limit in size.tokens], -1)
    rows = np.stack([indices(limit, length) for limit in size.tokens[:2]], -1)
    for name, where in (("elements", points), ("rows", rows)):
        updates = uniform(len(where), *size.tokens[where.shape[1] :])
        yield Case(f"GatherND {name}", tokens, where)
        yield Case(f"ScatterND {name}", tokens, where, updates)
        yield Case(f"ScatterND add {name}", tokens, where, updates, reduction="add")
    yield Case("TensorScatter", tokens, uniform(batch, 1, features), indices(length, batch))
    yield Case("OneHot", indices(features, batch, length), features, [0.0, 1.0])
    mask = indices(2, *size.tokens, dtype=bool)
    yield Case("NonZero half", mask)
    yield Case("NonZero sparse", np.maximum(tokens - 1.96, 0))
    yield Case("Compress", tokens, mask.ravel())
    yield Case("Compress rows", tokens, indices(2, length, dtype=bool), axis=1)


def sorting(size: Size) -> Iterator[Case]:
    tokens, count = uniform(*size.tokens), 1050 * size.scale
    yield Case("TopK 5", tokens, [5], outputs=2)
    yield Case("TopK 1 of channels", uniform(*size.image), [1], outputs=2, axis=1)
    yield Case("TopK 2 of 8", tokens.reshape(-1, 8), [2], outputs=2)
    yield Case("TopK 300", uniform(1, 20 * count), [300], outputs=2)
    yield Case("TopK all", uniform(2, 3 * count), [3 * count], outputs=2)
    yield Case("Unique few", indices(50, 10 * count), outputs=4)
    yield Case("Unique many", uniform(10 * count), outputs=4)
    boxes = np.concatenate(
        [uniform(1, count, 2, low=0, high=600), uniform(1, count, 2, low=20, high=200)], -1
    )
    yield Case(
        "NonMaxSuppression one class",
        boxes,
        uniform(1, 1, count),
        [1000],
        [0.5],
        center_point_box=1,
    )
    yield Case(
        "NonMaxSuppression 80 classes",
        boxes,
        uniform(1, 80, count),
        [100],
        [0.5],
        [1.9],
        center_point_box=1,
    )


def resampling(size: Size) -> Iterator[Case]:
    batch, channels, height, width = size.image
    image, half = uniform(*size.image), uniform(batch, channels, height // 2, width // 2)
    photo = uniform(1, 3, 7 * height, 9 * width)
    for mode in ("nearest", "linear", "cubic"):
        yield Case(f"Resize {mode} x2", half, None, [1.0, 1.0, 2.0, 2.0], mode=mode)
        yield Case(
            f"Resize {mode} down",
            photo,
            None,
            None,
            [1, 3, 2 * height + 1, 2 * width + 1],
            mode=mode,
        )
    yield Case(
        "Resize antialias",
        photo,
        None,
        None,
        [1, 3, 2 * height + 1, 2 * width + 1],
        mode="linear",
        antialias=1,
    )
    pixels = indices(256, 1, 7 * height, 9 * width, 3, dtype=np.uint8)
    yield Case("Resize pixels u8", pixels, None, None, [1, 5 * height, 5 * width, 3], mode="linear")
    yield Case(
        "Resize 3-D",
        uniform(1, channels, 9, height // 4, width // 4),
        None,
        [1.0, 1.0, 2.0, 2.0, 2.0],
        mode="linear",
    )
    like_pytorch: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    yield Case("Resize nearest as exported", half, None, [1.0, 1.0, 2.0, 2.0], **like_pytorch)
    yield Case("Upsample", half, [1.0, 1.0, 2.0, 2.0], opset=9)
    yield Case("Resize signal", uniform(1, 9, 4 * width), None, [1.0, 1.0, 300.0])
    yield Case("GridSample features", image, uniform(batch, height, width, 2, low=-1.1, high=1.1))
    grid = uniform(1, 3 * height, 3 * width, 2, low=-1.1, high=1.1)
    for mode in ("nearest", "linear", "cubic"):
        yield Case(f"GridSample {mode}", photo, grid, mode=mode, padding_mode="reflection")
    yield Case(
        "GridSample 3-D",
        uniform(1, 1, 20, height, width),
        uniform(1, 9, height, width, 3, low=-1, high=1),
    )
    yield Case("AffineGrid", uniform(batch, 2, 3), [batch, 3, 4 * height, 4 * width])
    count = 12 * size.scale**2
    corners = uniform(count, 2, low=0, high=width / 2)
    boxes = np.concatenate([corners, corners + uniform(count, 2, low=2, high=width / 3)], -1)
    images = indices(batch, count)
    yield Case("RoiAlign", image, boxes, images, output_height=7, output_width=7, sampling_ratio=2)
    yield Case("MaxRoiPool", image, np.c_[images, boxes].astype(np.float32), pooled_shape=[7, 7])


def signals(size: Size) -> Iterator[Case]:
    sound = uniform(1, 2500 * size.scale**2, 1)
    for length in (20, 400, 512):
        yield Case(f"STFT {length}", sound, length // 2, Fixed(uniform(length)), length)
    yield Case("DFT batch", uniform(12 * size.scale, 128 * size.scale, 2))
    yield Case("DFT one signal", uniform(1, 1024 * size.scale**2, 2))
    yield Case("DFT prime", uniform(3 * size.scale, 257, 1), onesided=1)


def generators(size: Size) -> Iterator[Case]:
    """Inputs are fed, since a model of constants alone would be folded."""
    image = uniform(*size.image, low=0, high=1)
    yield Case(
        "ConstantOfShape",
        np.array(size.image),
        value=numpy_helper.from_array(np.ones(1, np.float32)),
    )
    yield Case("Range i64", np.array(0), image.size, 1)
    yield Case("Range f32", np.array(0, np.float32), image.size / 4, 0.25)
    yield Case("EyeLike", uniform(*size.tokens[1:]))
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield Case(op, np.array(400 * size.scale))
    yield Case("MelWeightMatrix", np.array(80), 400 * size.scale, 16000, 20.0, 7600.0)
    for op in ("RandomUniform", "RandomNormal"):
        yield Case(op, shape=size.image, deterministic=False)
        yield Case(f"{op}Like", image, deterministic=False)
    yield Case("Bernoulli", image, deterministic=False)
    yield Case("Dropout training", image, 0.1, True, deterministic=False)
    yield Case("Multinomial", uniform(size.scale, 4000 * size.scale), deterministic=False)


def cases(size: Size) -> Iterator[Case]:
    for family in (views, rearrangements, selections, sorting, resampling, signals, generators):
        yield from family(size)
