"""Random samples and fields, and the batch that NumPy makes of them."""

import numpy as np
from copy_cases import fenced_array, fill_with_noise
from support import random_layout, random_values

import onloan as ol
from onloan.data import Field, batches, collate, gather


def normalize(sample, field, dtype):
    mean = np.asarray(0 if field.mean is None else field.mean, dtype)
    return (sample.astype(dtype) - mean) / np.asarray(1 if field.std is None else field.std, dtype)


def as_tuple(value, count=1):
    return value if isinstance(value, tuple) else (value,) * count


def cut(sample, lengths, end):
    for axis, length in lengths.items():
        if length and sample.shape[axis] > length:
            sample = sample.take(range(length) if end == "right" else range(-length, 0), axis)
    return sample


def pad(sample, shape, side, value):
    spare = np.subtract(shape, sample.shape).astype(int)
    before = {"right": 0 * spare, "left": spare, "center": spare // 2}[side]
    widths = [*zip(before, spare - before, strict=True)]
    return np.pad(sample, widths, constant_values=value) if widths else sample


def reference(samples, field):
    """The batch and its mask or offsets, one step at a time."""
    normalizes = field.mean is not None or field.std is not None
    dtype = field.dtype or np.dtype("f4" if normalizes else np.result_type(*samples))
    if normalizes:
        exact = np.can_cast(np.result_type(*samples), "f4") and dtype != "f8"
        samples = [normalize(sample, field, "f4" if exact else "f8") for sample in samples]
    ndim = samples[0].ndim
    padded = [axis % ndim for axis in as_tuple(field.pad_axes)] if ndim else []
    lengths = dict(zip(padded, as_tuple(field.length, len(padded)), strict=True))
    samples = [cut(np.asarray(x).astype(dtype), lengths, field.truncate) for x in samples]
    axes = [axis % ndim for axis in field.axes or range(ndim)]
    if field.offsets:
        return np.concatenate(samples).transpose(axes), np.cumsum([0, *map(len, samples)])
    shape = [max(sample.shape[axis] for sample in samples) for axis in range(ndim)]
    for axis, length in lengths.items():
        shape[axis] = length or -(-shape[axis] // field.multiple) * field.multiple
    batch = [pad(sample, shape, field.side, field.pad or 0).transpose(axes) for sample in samples]
    shown = [axis for axis in axes if axis in padded]
    ones = [np.ones([x.shape[axis] for axis in shown], field.mask_dtype) for x in samples]
    mask = [pad(x, [shape[axis] for axis in shown], field.side, 0) for x in ones]
    return np.stack(batch), np.stack(mask)


def assert_batch(actual, samples, field):
    wanted, mask = reference(samples, field)
    if field.mask or field.offsets:
        np.testing.assert_array_equal(actual[1].numpy(), mask, strict=True)
        actual = actual[0]
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), field
    assert field.order == "K" or actual.is_contiguous(), field
    if field.std is None:
        np.testing.assert_array_equal(actual.numpy(), wanted, str(field))
    else:
        np.testing.assert_array_max_ulp(actual.numpy(), wanted, 2)


def random_moment(random, shape, ragged):
    keeps = [random.random() < 0.4 and not varies for varies in ragged]
    full = [length if keep else 1 for length, keep in zip(shape, keeps, strict=True)]
    return random.uniform(0.5, 60, full[random.integers(len(shape) + 1) :])


def random_field(random, shape, ragged):
    options = {"order": str(random.choice(["C", "K"]))}
    dtype = random.choice([None, "f2", "f4", "f4", "f8", "i8", "u1"])
    if dtype not in ("i8", "u1"):
        for name in ("mean", "std"):
            if random.random() < 0.6:
                options[name] = random_moment(random, shape, ragged)
    if random.random() < 0.6:
        options["axes"] = random.permutation(len(shape)) - len(shape) * random.integers(2)
    padded = [int(axis) for axis in random.permutation(np.flatnonzero(ragged))]
    if padded and random.random() < 0.5:
        lengths = [int(random.integers(1, shape[axis] + 3)) for axis in padded]
        options["length"] = (lengths[0], *(random.choice([n, None]) for n in lengths[1:]))
        options["truncate"] = str(random.choice(["left", "right"]))
    if padded == [0] and random.random() < 0.4:
        return Field(dtype, offsets=True, **options)
    if padded:
        options["pad"] = int(random.integers(0, 100))
        options["pad_axes"] = [axis - len(shape) * int(random.integers(2)) for axis in padded]
        options["side"] = str(random.choice(["right", "left", "center"]))
        options["multiple"] = int(random.choice([1, 1, 3, 8]))
    options["mask"] = bool(shape) and bool(random.integers(2))
    return Field(dtype, mask_dtype=random.choice(["i8", "?", "f2", "u1"]), **options)


def check_random_batch(random, largest):
    ndim = int(random.integers(0, 5))
    shape = [int(random.integers(1, 2 + largest ** (1 / ndim))) for _ in range(ndim)]
    ragged = random.random(ndim) < random.choice([0, 0.5])
    field, count = random_field(random, shape, ragged), int(random.integers(1, 12))
    dtypes = random.choice(["u1", "u1", "i2", ">i4", "f2", "f4", ">f8"], random.choice([1, 1, 2]))
    samples = []
    for _ in range(count):
        own = [
            random.integers(n + 1) if varies else n for n, varies in zip(shape, ragged, strict=True)
        ]
        values = random_values(random, own, random.choice(dtypes))
        samples.append(random_layout(random, values) if random.random() < 0.5 else values)
    if ndim == 1 and any(ragged):  # an empty vector of floats has no say in the dtype
        samples = [x if len(x) else x.astype("u1") for x in samples]
    ol.set_num_threads(int(random.choice([1, 2, 5])))
    assert_batch(collate(samples, field), samples, field)
    if not any(ragged[1:]) and any(ragged) and len(set(dtypes)) == 1 and any(map(len, samples)):
        order = random.integers(count, size=count + 2)
        assert_batch(gather(samples, order, field), [samples[i] for i in order], field)
    if not any(ragged):
        data = random_layout(random, np.stack(samples).astype(dtypes[0]))
        loader = batches({"x": data, "i": np.arange(count)}, 7, {"x": field}, shuffle=True)
        for batch in loader:
            assert_batch(batch["x"], [data[index, ...] for index in batch["i"].tolist()], field)


def check_random_batches(seed, count, largest):
    random = np.random.default_rng(seed)
    for _ in range(count):
        check_random_batch(random, largest)


def check_images(height, width, count):
    """Pixels that border on inaccessible pages, at every step that the fused loop takes."""
    random = np.random.default_rng(width)
    for channels in (1, 3, 4):
        strides = [width * channels, channels, 1]
        images = []
        for number in range(count):
            image, memory = fenced_array(random, [height, width, channels], strides, np.dtype("u1"))
            fill_with_noise(random, memory)
            images.append(
                image[:, ::-1] if number % 2 else image[..., ::-1] if number % 3 else image
            )
        moments = {name: random.uniform(1, 200, channels) for name in ("mean", "std")}
        for options in ({}, moments, moments | {"order": "K"}):
            field = Field("f4", axes=(2, 0, 1), **options)
            assert_batch(collate(images, field), images, field)
