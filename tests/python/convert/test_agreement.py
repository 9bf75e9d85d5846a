"""Random values in random containers: every way in gives what conversion_oracle.py says."""

import collections
import functools
import math

import numpy as np
import pytest
from conversion_oracle import RefusedError, convert, limits_of
from support import need, random_layout

import onloan as ol
from onloan.data import Field, batches, collate

pytestmark = pytest.mark.usefixtures("no_leaks")

DTYPES = [np.dtype(code) for code in "?bhilBHILefd"]
FILLS = [None, None, 0, 1, -1, 300, 0.5, math.nan]
Case = collections.namedtuple("Case", "rows sources repeats dtype fill")


def random_number(random, dtype, is_extreme):
    if dtype.kind == "b":
        return bool(random.integers(2))
    if not is_extreme or random.random() < 0.5:
        return dtype.type(random.integers(0, 400) / 4).item()
    if dtype.kind == "f":
        choices = [math.nan, math.inf, -math.inf, -0.0, -3.5, 255.5, 65504, 1e10, 2.0**63, 1e-8]
        with np.errstate(over="ignore"):
            return dtype.type(random.choice(choices)).item()
    low, high = limits_of(dtype)
    choices = [low, high, -1, 128, 256, 2049, 65536, 2**24 + 1, 2**53, 2**53 + 1]
    return min(max(choices[random.integers(len(choices))], low), high)


def random_case(random, size):
    """Short rows, repeated to `size` elements in all, so that the oracle has little to do."""
    count, length = int(random.integers(1, 5)), int(random.integers(1, 5))
    kinds = random.choice(DTYPES, random.choice([1, 1, 2]))
    sources = [np.dtype(random.choice(kinds)) for _ in range(count)]
    is_extreme, gaps = random.random() < 0.6, random.choice([0, 0, 0.3])
    rows = [[random_number(random, own, is_extreme) for _ in range(length)] for own in sources]
    # The first value stays, since a list of nothing but None has no dtype.
    rows = [[None if at and random.random() < gaps else x for at, x in enumerate(r)] for r in rows]
    dtype = None if random.random() < 0.4 else DTYPES[random.integers(len(DTYPES))]
    repeats = max(1, size // (count * length))
    return Case(rows, sources, repeats, dtype, FILLS[random.integers(len(FILLS))])


def arrays_of(row, source, repeats):
    values = np.array([0 if value is None else value for value in row], source)
    return np.tile(values, repeats), np.tile([value is None for value in row], repeats)


def random_container(random, values, mask, case):
    pa, pd, torch = need("pyarrow"), need("pandas"), need("torch")
    dtype, cut = values.dtype, int(random.integers(len(values)))
    column = pa.array(values, mask=mask)
    choices = [
        lambda: column,
        lambda: pa.chunked_array([column[:cut], column[cut:]]),
        lambda: pd.Series(column, dtype=pd.ArrowDtype(column.type)),
    ]
    if case.fill is not None:
        choices.append(lambda: np.ma.array(values, mask=mask))
    if dtype.kind in "biu":
        nullable = pd.arrays.BooleanArray if dtype.kind == "b" else pd.arrays.IntegerArray
        choices.append(lambda: pd.Series(nullable(values, mask)))
    if dtype in (bool, np.int64) and len(values) < 5000:  # a Python float must fit, as in NumPy
        choices += [column.to_pylist] * 2
    if not mask.any():
        choices += [lambda: values] * 4 + [
            lambda: random_layout(random, values),
            lambda: values.astype(dtype.newbyteorder()),
            lambda: ol.to_variable(values),
            lambda: pd.Series(values),
        ]
        if dtype.kind != "u" or dtype.itemsize == 1:
            choices += [lambda: torch.tensor(values)] * 2
    return choices[random.integers(len(choices))]()


def as_table(case):
    """All rows in one value, if they have one dtype."""
    pa = need("pyarrow")
    pairs = [arrays_of(row, case.sources[0], case.repeats) for row in case.rows]
    values, mask = (np.stack(arrays) for arrays in zip(*pairs, strict=True))
    if not mask.any():
        return values
    flat = pa.array(values.ravel(), mask=mask.ravel())
    return pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def in_order(data, field, **options):
    loader = batches((data, np.arange(len(data))), 3, (field, None), output="numpy", **options)
    values, indices = (np.concatenate(parts) for parts in zip(*loader, strict=True))
    return values[np.argsort(indices)]


def ways_in(case, items):
    options = {"dtype": case.dtype, "fill": case.fill}
    field = Field(**options)
    yield "to_variable", lambda: ol.to_variable(items, **options)
    yield "stack", lambda: ol.stack(items, **options)
    yield "collate", lambda: collate(items, field)
    if case.dtype is not None and case.fill is None:
        shape = len(items), len(case.rows[0]) * case.repeats
        yield "copy_", lambda: ol.empty(shape, case.dtype).copy_(items)
    if len(set(case.sources)) == 1:
        table = as_table(case)
        yield "to_variable of one value", lambda: ol.to_variable(table, **options)
        yield "batches", lambda: in_order(table, field)
        yield "shuffled batches", lambda: in_order(table, field, shuffle=True, seed=1)


def outcome(way):
    try:
        return way()
    except (OverflowError, ValueError) as error:
        return type(error)


def check(case, name, found):
    context = f"{name}: {case}"
    try:
        dtype, rows = convert(case.rows, case.sources, case.dtype, case.fill)
    except RefusedError as refusal:
        assert any(found is error for error in refusal.args), (context, found)
    else:
        assert not isinstance(found, type), (context, found)
        wanted = np.tile(np.array(rows, dtype), case.repeats)
        np.testing.assert_array_equal(np.asarray(found), wanted, context, strict=True)


def prepare(seed, size):
    random = np.random.default_rng([seed, size])
    case = random_case(random, size)
    pairs = zip(case.rows, case.sources, strict=True)
    return case, [random_container(random, *arrays_of(*p, case.repeats), case) for p in pairs]


# On both sides of a block of 1,024 elements, of 64 KiB for an item, of the work that is split over
# threads, and of the 8 MiB that are copied under the GIL.
@pytest.mark.parametrize(
    ("size", "count"), [(1, 1500), (1000, 200), (4200, 200), (40_000, 150), (600_000, 30)]
)
def test_all_ways_agree_with_the_oracle(size, count):
    for seed in range(count):
        case, items = prepare(seed, size)
        for name, way in ways_in(case, items):
            check(case, f"{name}, seed {seed}", outcome(way))


@pytest.mark.parametrize("count", [127, 129])
def test_many_small_items_agree_with_the_oracle(count):
    for seed in range(8):
        case = random_case(np.random.default_rng(seed), 1)
        case = case._replace(repeats=(65536 // case.sources[0].itemsize) // len(case.rows[0]))
        row = [0 if value is None else value for value in case.rows[0]]
        case = case._replace(rows=[row] * count, sources=case.sources[:1] * count)
        items = [arrays_of(row, case.sources[0], case.repeats)[0]] * count
        for name, way in ways_in(case, items):
            check(case, f"{name}, seed {seed}", outcome(way))


def collate_case(size, seed):
    case, items = prepare(seed, size)
    return outcome(lambda: collate(items, Field(case.dtype, fill=case.fill), output="numpy"))


@pytest.mark.uninstrumented
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("size", [1, 40_000])
def test_a_worker_agrees_with_the_oracle(size):
    loader = need("torch.utils.data").DataLoader(
        range(150), None, collate_fn=functools.partial(collate_case, size), num_workers=1
    )
    for seed, found in enumerate(loader):
        check(prepare(seed, size)[0], f"a worker, seed {seed}", found)
