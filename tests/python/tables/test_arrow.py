"""Arrow's columns and tables, from PyArrow, Polars, DuckDB and Hugging Face."""

import datetime
import gc
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from support import need, need_name, shared_place

import onloan as ol
from onloan import to_variable
from onloan.data import batches

pa = need("pyarrow")
pytestmark = pytest.mark.usefixtures("no_leaks")

NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def assert_holds(variable, expected, dtype):
    np.testing.assert_array_equal(variable.numpy(), np.array(expected, dtype), strict=True)


class OnlyArray:
    """A producer with no other protocol."""

    def __init__(self, value):
        self.value = value

    def __arrow_c_array__(self, requested_schema=None):
        return self.value.__arrow_c_array__()


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("wrap", [lambda a: a, OnlyArray, lambda a: pa.chunked_array([a[:0], a])])
def test_one_chunk_without_nulls_is_shared_read_only(dtype, wrap):
    array = pa.array(np.arange(9, dtype=dtype), mask=np.arange(9) == 0)[2:]
    copied = ol.memory.stats().copied
    v = to_variable(wrap(array), zero_copy=True)
    assert_holds(v, range(2, 9), dtype)
    assert v.data_ptr() == array.buffers()[1].address + 2 * np.dtype(dtype).itemsize
    assert (v.is_borrowed, v.readonly, ol.memory.stats().copied) == (True, True, copied)


def test_the_producers_memory_lives_as_long_as_the_variable():
    gc.collect()
    before = pa.total_allocated_bytes()
    v = to_variable(pa.chunked_array([list(range(1000))]))[10:]
    assert pa.total_allocated_bytes() >= before + 8000
    assert v[0].item() == 10
    del v
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float32(), 2), pa.list_(pa.float32()), pa.large_list(pa.float32())],
    ids=str,
)
def test_lists_of_one_length_are_shared_with_an_extra_axis(kind):
    array = pa.array([[0, 0], [1, 2], [3, 4]], kind)[1:]
    v = to_variable(array, zero_copy=True)
    assert_holds(v, [[1, 2], [3, 4]], "f4")
    assert (v.data_ptr(), v.readonly) == (array.values.buffers()[1].address + 8, True)
    gaps = pa.array([None, [1, None], None, None, [3, 4]], kind)
    assert_holds(to_variable(gaps, fill=9), [[9, 9], [1, 9], [9, 9], [9, 9], [3, 4]], "f4")
    with pytest.raises(ValueError, match="7 missing"):
        to_variable(gaps, dtype="i4")


@pytest.mark.parametrize("wrap", [lambda a: a, OnlyArray, lambda a: pa.chunked_array([a])])
@pytest.mark.parametrize("permutation", [None, [0, 1, 2], [2, 0, 1], [1, 0, 2]])
def test_fixed_shape_tensors(permutation, wrap):
    stored = np.arange(72, dtype="i2").reshape(3, 2, 3, 4)
    names = ['"shape":[1]', "shape", "permutation\\"]
    kind = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], dim_names=names, permutation=permutation)
    storage = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    array = pa.ExtensionArray.from_storage(kind, storage)[1:]
    wanted = stored[1:].transpose(0, *(axis + 1 for axis in permutation or range(3)))
    assert_holds(to_variable(wrap(array), zero_copy=True), wanted, "i2")
    copy = to_variable(pa.chunked_array([array[:1], array[1:]]), zero_copy=False)
    assert_holds(copy, wanted, "i2")
    assert copy.is_contiguous()


@pytest.mark.parametrize(
    ("make", "wanted", "dtype", "reason"),
    [
        (lambda: pa.chunked_array([[1], [], [2, 3]], pa.int8()), [1, 2, 3], "i1", "several chunks"),
        (lambda: pa.array([True, False, True]), [1, 0, 1], "?", "bits"),
        (lambda: pa.array([7, 9, 7]).dictionary_encode(), [7, 9, 7], "i8", "encoded"),
        (lambda: pa.array([1.5, None]), [1.5, np.nan], "f8", "missing"),
        (lambda: pa.array([1, None], pa.int8()), [1, np.nan], "f8", "missing"),
        (lambda: pa.nulls(2), [np.nan] * 2, "f8", "missing"),
        (lambda: pa.table({"a": [1, 2], "b": [0.5, 1]}), [[1, 0.5], [2, 1]], "f8", "columns"),
        (lambda: pa.record_batch({"a": [True], "b": [3]}), [[1, 3]], "i8", "columns"),
    ],
)
def test_what_cannot_be_shared_is_copied_once_and_listed(make, wanted, dtype, reason):
    value, copied = make(), ol.memory.stats().copied
    with ol.memory.record() as recording:
        v = to_variable(value)
    assert_holds(v, wanted, dtype)
    assert (v.is_borrowed, v.readonly, v.is_contiguous()) == (False, False, True)
    assert ol.memory.stats().copied - copied == v.nbytes
    assert [(reason in c.reason, c.nbytes) for c in recording.copies()] == [(True, v.nbytes)]
    with pytest.raises(ol.CopyNeededError, match=f"{reason}.*zero_copy=None"):
        to_variable(value, zero_copy=True)
    with ol.memory.record() as recording:
        assert_holds(to_variable(value, zero_copy=False), wanted, dtype)
    assert not recording.copies()


def test_an_unaligned_buffer_is_copied():
    memory = pa.py_buffer(b"x" + np.arange(3.0).tobytes())[1:]
    v = to_variable(OnlyArray(pa.Array.from_buffers(pa.float64(), 3, [None, memory])))
    assert_holds(v, [0, 1, 2], "f8")
    assert not v.is_borrowed


def test_empty_columns_and_tables():
    assert_holds(to_variable(pa.chunked_array([], pa.int16()), zero_copy=True), [], "i2")
    table = pa.table({"a": [1, 2], "b": [0.5, 1]})
    assert_holds(to_variable(table[:0]), np.empty((0, 2)), "f8")
    assert to_variable(table.select([])).shape == (2, 0)
    assert to_variable(pa.array([[], None], pa.list_(pa.int8()))).shape == (2, 0)


def test_integers_with_nulls_stay_exact():
    big = 2**53 + 1
    column = pa.array([big, None])
    assert_holds(to_variable(column, dtype="int64", fill=0), [big, 0], "i8")
    assert_holds(to_variable(column, fill=-1), [big, -1], "i8")
    assert_holds(to_variable(column, dtype="f8"), [2**53, np.nan], "f8")
    assert_holds(to_variable(pa.array([2**60, -(2**63), None])), [2**60, -(2**63), np.nan], "f8")
    for value in (
        column,
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.table({"id": [big, 1], "n": [1, None]}),
        pa.table({"id": column, "x": [0.5, 1]}),
    ):
        with pytest.raises(ValueError, match="would round"):
            to_variable(value)
    with pytest.raises(ValueError, match="would round"):
        ol.concat([pa.array([big]), pa.array([1, None])])
    hidden = pa.array(np.array([big, 1]), mask=np.array([True, False]))
    assert_holds(to_variable(hidden), [np.nan, 1], "f8")


def test_errors_name_the_column_and_the_count():
    table = pa.table({"x": [0.5, 1, 2], "label": [None, 1, None], "flag": [True, None, False]})
    with pytest.raises(ValueError, match=r"column 'label': 2 missing values.*int32.*fill="):
        to_variable(table, dtype="int32")
    with pytest.raises(ValueError, match=r"column 'flag': 1 missing value .*bool"):
        to_variable(table.select(["flag"]))
    with pytest.raises(ValueError, match="column 'y': 1 missing"):
        to_variable(pa.table({"x": [1.0], "y": [np.nan]}), dtype="int64")
    with pytest.raises(ValueError, match="fill=-1 doesn't fit uint8"):
        to_variable(pa.table({"u": pa.array([None, 1], pa.uint8())}), fill=-1)


def test_a_nan_is_filled_in_a_float_result_too():
    assert_holds(to_variable(pa.array([np.nan, None]), fill=0), [0, 0], "f8")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["a"], "string"),
        (pa.array(["a"]).dictionary_encode(), "dictionary of string"),
        ([["a"]], "list of string"),
        ([b"a"], "binary"),
        ([datetime.date(2020, 1, 1)], "date"),
        ([datetime.datetime(2020, 1, 1)], "timestamp"),
        ([datetime.timedelta(1)], "duration"),
        ([{"a": 1}], "struct"),
        ([Decimal("1.5")], "decimal needs a dtype"),
        ([[1]], "list.*alone"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_other_types_are_named(values, words):
    table = pa.table({"good": [1], "bad": values})
    reader = table.to_reader()
    for value in (table, table.to_batches()[0], reader):
        with pytest.raises(TypeError, match=f"column 'bad': type {words}"):
            to_variable(value)
    assert reader.read_all() == table


def test_ragged_lists_and_unknown_extensions_are_refused():
    with pytest.raises(TypeError, match="ragged, with lengths 1 and 2"):
        to_variable(pa.chunked_array([[[1]], [[2, 3]]]))
    periods = pa.array(need("pandas").period_range("2020", periods=2, freq="D"))
    with pytest.raises(TypeError, match=r"pandas\.period"):
        to_variable(periods)
    flags = pa.ExtensionArray.from_storage(need_name(pa, "bool8")(), pa.array([0, 1], pa.int8()))
    assert_holds(to_variable(flags), [False, True], "?")


@pytest.mark.parametrize(
    ("bits", "digits"), [(32, (9, 2)), (64, (15, 4)), (128, (38, 2)), (256, (60, 30))]
)
def test_decimals_with_a_float_dtype(bits, digits):
    kind = need_name(pa, f"decimal{bits}")(*digits)
    values = [Decimal(text) for text in ("0.10", "-0.01", "1234567.89", "0", "-7")]
    column = pa.array([*values, None], kind)
    assert_holds(to_variable(column, dtype="f8"), [*map(float, values), np.nan], "f8")
    with pytest.raises(ValueError, match="float dtype"):
        to_variable(column, dtype="int64")
    assert_holds(to_variable(column[3:], dtype="i8", fill=1), [0, -7, 1], "i8")


@pytest.mark.parametrize("scale", [20, 30, 38, 50])
def test_whole_decimals_of_256_bits_become_integers(scale):
    def convert(*texts):
        column = pa.array(map(Decimal, texts), pa.decimal256(76, scale))
        return to_variable(column, dtype="int64").tolist()

    wholes = [0, 2, -2, 10**9, -123456789012345678, 2**63 - 1, -(2**63)]
    assert convert(*wholes) == wholes
    for other in 2**63, -(2**63) - 1, 10**25, "12345678901234.5", f"-{10**18}.{1:0{scale}}":
        with pytest.raises(ValueError, match="have a fraction or don't fit int64"):
            convert(other)


@pytest.mark.parametrize(
    "kind", [pa.decimal128(22, 0), pa.decimal256(76, 40), pa.decimal128(9, -18)]
)
def test_whole_decimals_reach_all_of_uint64(kind):
    def column(*values):
        return pa.array(map(Decimal, values), kind)

    ids = [0, 10**18, 10**19, 18 * 10**18] + [2**63, 2**64 - 1] * (kind.scale >= 0)
    assert_holds(to_variable(column(*ids), dtype="u8"), ids, "u8")
    table = pa.table({"id": column(*ids), "count": [1] * len(ids)})
    assert to_variable(table, dtype="u8").tolist() == [[value, 1] for value in ids]
    for other in -(10**18), 19 * 10**18 if kind.scale < 0 else 2**64:
        with pytest.raises(ValueError, match="don't fit uint64"):
            to_variable(column(other), dtype="u8")


def test_large_decimals():
    values = [Decimal(10**37 + 1), Decimal(-(10**25)), Decimal(2**63), Decimal(-(2**64))]
    v = to_variable(pa.array(values, pa.decimal128(38, 0)), dtype="f8")
    assert v.tolist() == [float(value) for value in values]
    assert to_variable(pa.array([Decimal(1200)], pa.decimal128(4, -2)), dtype="f4").item() == 1200


@pytest.mark.parametrize("bits", [128, 256])
@pytest.mark.parametrize("scale", [-400, -230, -3, 0, 18, 23, 38, 76, 330, 1000])
def test_any_decimal_is_within_a_unit_in_the_last_place(random, bits, scale):
    size = bits // 8
    integers = [0, *(sign << shift for sign in (1, -1) for shift in range(bits - 1))]
    integers += [int.from_bytes(random.bytes(size), signed=True) >> n for n in range(bits)]
    data = b"".join(n.to_bytes(size, "little", signed=True) for n in integers)
    kind = getattr(pa, f"decimal{bits}")(38, scale)
    column = pa.Array.from_buffers(kind, len(integers), [None, pa.py_buffer(data)])
    nearest = np.array([float(f"{n}e{-scale}") for n in integers])
    np.testing.assert_array_max_ulp(to_variable(column, dtype="f8").numpy(), nearest, 1)


def test_a_code_outside_its_dictionary_is_refused():
    for code in (2, -1):
        column = pa.DictionaryArray.from_arrays([0, code], [1.0, 2.0], safe=False)
        with pytest.raises(ValueError, match="1 of its codes"):
            to_variable(OnlyArray(column), fill=0)


def test_null_rows_of_a_struct_are_missing():
    rows = pa.array([{"a": 0, "b": 0}, {"a": 1, "b": None}, None, {"a": 3, "b": 4}])[1:]
    assert_holds(to_variable(rows, fill=-1), [[1, -1], [-1, -1], [3, 4]], "i8")


def test_a_failing_stream_says_why():
    def batches():
        yield pa.record_batch({"a": [1]})
        raise OSError("the disk is gone")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches())
    with pytest.raises(RuntimeError, match="the disk is gone"):
        to_variable(reader)


@pytest.mark.parametrize("given", [None, (1, 2), pa.array([1]).__arrow_c_array__()[::-1]])
def test_a_broken_producer_is_refused(given):
    class Producer:
        def __arrow_c_array__(self, requested_schema=None):
            return given

    with pytest.raises(TypeError, match="capsule"):
        to_variable(Producer())


def test_capsules_are_used_once():
    capsules = pa.array([1]).__arrow_c_array__()

    class Producer:
        def __arrow_c_array__(self, requested_schema=None):
            return capsules

    assert to_variable(Producer()).tolist() == [1]
    with pytest.raises(ValueError, match="used"):
        to_variable(Producer())


def random_column(random, rows):
    kind = random.choice([*NUMBERS, "?", "dictionary", "null"])
    if kind == "null":
        return pa.nulls(rows)
    cuts = np.sort(random.integers(0, rows + 1, random.choice([0, 0, 1, 7])))
    dtype = random.choice(["i2", "f4", "?", "u8"]) if kind == "dictionary" else kind
    codes, chunks = random.choice(["i1", "u2", "i4", "i8"]), []

    def random_array(length, dtype, limit):
        before = int(random.integers(0, 70))
        values = random.integers(0, 2 if dtype == "?" else limit, before + length + 3).astype(dtype)
        mask = random.random(len(values)) < random.choice([0, 0, 0.02, 0.5, 1])
        return pa.array(values, mask=mask)[before : before + length]

    for length in np.diff([0, *cuts, rows]):
        if kind == "dictionary":
            indices, values = random_array(length, codes, 5), random_array(5, dtype, 100)
            chunks.append(pa.DictionaryArray.from_arrays(indices, values))
        else:
            chunks.append(random_array(length, dtype, 100))
    return pa.chunked_array(chunks)


def python_values(value):
    if isinstance(value, pa.Table):
        rows = np.array([column.to_pylist() for column in value.columns], object).T
    else:
        rows = np.array(value.to_pylist(), object)
    return rows, np.equal(rows, None)


@pytest.mark.kernels
def test_random_tables_agree_with_pyarrow(random):
    for _ in range(250):
        rows = int(random.choice([1, 7, 64, 130, 1100, 2500]) + random.integers(3))
        count = int(random.choice([0, 1, 2, 3, 5, 9, 70 if rows < 200 else 4]))
        columns = [random_column(random, rows) for _ in range(max(count, 1))]
        value = pa.table({f"c{i}": c for i, c in enumerate(columns)}) if count else columns[0]
        value = value[int(random.integers(rows)) if random.random() < 0.3 else 0 :]
        values, missing = python_values(value)
        dtype = np.dtype(random.choice([*NUMBERS, "?", "c16"]))
        filled = np.where(missing, 1, values).astype(dtype)
        assert_holds(to_variable(value, dtype=dtype, fill=1), filled, dtype)
        if dtype.kind in "fc":
            assert_holds(to_variable(value, dtype=dtype), np.where(missing, np.nan, values), dtype)
        elif missing.any():
            counts = np.atleast_1d(missing.sum(0))
            with pytest.raises(ValueError, match=rf"\b{counts[counts > 0][0]} missing"):
                to_variable(value, dtype=dtype)
        else:
            assert_holds(to_variable(value, dtype=dtype), values, dtype)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "count"), [(300_001, 1), (100_003, 3), (20_011, 33), (301, 1500)])
def test_large_tables(rows, count, threads, random):
    values = random.integers(0, 100, (count, rows))
    missing = random.random(values.shape) < 0.1
    columns = [
        pa.array(values[i].astype(NUMBERS[i % len(NUMBERS)]), mask=missing[i]) for i in range(count)
    ]
    table = pa.table(columns, [str(i) for i in range(count)])
    table = pa.Table.from_batches(table.to_batches(rows // 7))
    before = ol.get_num_threads()
    ol.set_num_threads(threads)
    try:
        for dtype in ("u1", "f2", "f4", "i8"):
            v = to_variable(table, dtype=dtype, fill=101)
            assert_holds(v, np.where(missing, 101, values).T, dtype)
    finally:
        ol.set_num_threads(before)


def test_the_result_is_all_that_is_allocated():
    need_name(pa.default_memory_pool(), "total_bytes_allocated")
    table = pa.table({str(i): np.ones(50_000, "f8" if i % 2 else "i4") for i in range(16)})
    arrow_bytes = pa.default_memory_pool().total_bytes_allocated()
    tracemalloc.start()  # which sees the memory of both NumPy and onloan
    try:
        v = to_variable(table, dtype="f4")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert v.nbytes <= peak < 1.1 * v.nbytes
    assert pa.default_memory_pool().total_bytes_allocated() - arrow_bytes < 0.01 * v.nbytes


def test_the_result_is_built_on_the_wanted_place():
    copied = ol.memory.stats(shared_place()).copied, ol.memory.stats().copied
    v = to_variable(pa.table({"a": [1], "b": [2]}), place=shared_place())
    assert (v.place, v.tolist()) == (shared_place(), [[1, 2]])
    assert ol.memory.stats(shared_place()).copied == copied[0] + 16
    assert ol.memory.stats(ol.CPUPlace()).copied == copied[1]


def test_polars():
    pl = need("polars")
    series = pl.Series("n", [1.0, 2.0])
    assert to_variable(series, zero_copy=True).data_ptr() == series.to_numpy().ctypes.data
    frame = pl.DataFrame({"a": [1, None], "b": [True, False], "c": [None, None], "s": ["x", "y"]})
    assert_holds(to_variable(frame.drop("s"), dtype="f4", fill=7), [[1, 1, 7], [7, 0, 7]], "f4")
    with pytest.raises(TypeError, match="column 's': type string"):
        to_variable(frame)
    with pytest.raises(ValueError, match="column 'a': 1 missing"):
        to_variable(frame["a"], dtype="i8")
    assert_holds(to_variable(pl.Series(np.eye(2)), zero_copy=True), np.eye(2), "f8")
    matrix = np.asfortranarray(np.arange(6.0).reshape(3, 2))
    shared = to_variable(pl.DataFrame(matrix))
    assert_holds(shared, matrix, "f8")
    assert (shared.is_borrowed, shared.readonly) == (True, True)


def test_duckdb():
    with need("duckdb").connect() as database:
        query = "select i, nullif(i % 3, 0) as gaps, i::decimal(9, 1) from range(5000) as t(i)"
        i = np.arange(5000)
        wanted = np.stack([i, np.where(i % 3, i % 3, -1), i], 1)
        assert_holds(to_variable(database.sql(query), dtype="f4", fill=-1), wanted, "f4")
        # DuckDB calls back into Python, so the GIL must be free while the stream is read.
        database.create_function("twice", lambda x: 2 * x, ["BIGINT"], "BIGINT")
        v = to_variable(database.sql("select twice(i) from range(5000) as t(i)"))
        assert_holds(v, 2 * i[:, None], "i8")


def test_hugging_face_data_sets():
    datasets = need("datasets")
    data = datasets.Dataset.from_dict({"x": [1, 2, None], "e": [[1.0, 2], [3, 4], [5, 6]]})
    assert_holds(to_variable(data["e"], zero_copy=True), [[1, 2], [3, 4], [5, 6]], "f8")
    assert_holds(to_variable(data.select([2, 0])["x"], fill=0), [0, 1], "i8")
    assert_holds(to_variable(data.with_format(None, ["x"]), fill=0), [[1], [2], [0]], "i8")
    assert_holds(to_variable(data.select_columns("x").data, fill=0), [[1], [2], [0]], "i8")
    doubled = data.with_transform(lambda rows: {"e": np.multiply(rows["e"], 2)})
    assert_holds(to_variable(doubled["e"]), [[2, 4], [6, 8], [10, 12]], "f8")
    features = datasets.Features({"m": datasets.Array2D((2, 2), "int8")})
    images = datasets.Dataset.from_dict({"m": [np.eye(2)] * 3}, features)
    assert_holds(to_variable(images["m"], zero_copy=True), [np.eye(2)] * 3, "i1")


def test_two_columns_of_one_name_make_no_dict():
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        batches(pa.table([[1], [2]], ["a", "a"]), 1)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_rows_of_every_width_around_a_vector(dtype, random):
    for width in range(2, 64 // np.dtype(dtype).itemsize + 3):
        for rows in 1, 16, 17, 29, 512, 1100:
            values = random.integers(0, 256, (rows, width)).astype(dtype)
            table = pa.table({str(at): column for at, column in enumerate(values.T)})
            with ol.testing.debug_allocator():  # which sees a write past the last row
                assert_holds(to_variable(table), values, dtype)
