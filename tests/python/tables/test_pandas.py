"""pandas' columns and frames, and files as the real libraries write and read them."""

from decimal import Decimal

import numpy as np
import pytest
from support import address, need, run_python

import onloan as ol
from onloan import to_variable

pd = need("pandas")
pytestmark = pytest.mark.usefixtures("no_leaks")


def assert_holds(variable, expected, dtype):
    np.testing.assert_array_equal(variable.numpy(), np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.Series([1.0, 2.0, 3.0])[::-1],
        lambda: pd.Series([1, 2], dtype="Int32"),
        lambda: pd.Index([1, 2]),
        lambda: pd.array([1.0, 2.0]),
        lambda: pd.Series([1, 2]).array,
        lambda: pd.DataFrame(np.arange(6.0).reshape(3, 2), columns=["unit", "mask"]),
        lambda: pd.DataFrame(np.arange(12).reshape(3, 4)).iloc[1:, ::-2],
        lambda: pd.DataFrame({"a": pd.array([1, 2])}),
        lambda: pd.Series([1, 2], dtype=pd.ArrowDtype(need("pyarrow").int8())),
        lambda: pd.DataFrame({"a": [1, 2]}, dtype=pd.ArrowDtype(need("pyarrow").int8())),
    ],
)
def test_what_numpy_can_share_is_shared(make):
    value = make()
    v, array = to_variable(value, zero_copy=True), np.asarray(value)
    if array.dtype == object:
        pytest.skip("this pandas gives NumPy objects for a nullable column")
    assert_holds(v, array, array.dtype)
    assert (v.data_ptr(), v.is_borrowed) == (address(array), True)
    assert v.readonly or array.flags.writeable


def mixed_frame():
    return pd.DataFrame(
        {
            "f": np.array([0.5, np.nan, 2], "f4"),
            "i": [1, 2, 3],
            "b": [True, False, True],
            "n": pd.array([7, None, 9], "Int16"),
            "g": np.array([4, 5, 6], "f4"),
            "t": pd.array([None, True, False], "boolean"),
            "c": pd.Categorical([10, 30, None]),
            "s": pd.arrays.SparseArray([0, 0, 8]),
            "w": np.array([1, 2, 3], ">i2"),
        }
    )


MIXED = np.array(
    [
        [0.5, 1, 1, 7, 4, -1, 10, 0, 1],
        [-1, 2, 0, -1, 5, 1, 30, 0, 2],
        [2, 3, 1, 9, 6, 0, -1, 8, 3],
    ]
)


def test_a_mixed_frame_is_copied_once_into_c_order():
    frame = mixed_frame()
    with ol.memory.record() as recording:
        v = to_variable(frame, dtype="f4", fill=-1)
    assert_holds(v, MIXED, "f4")
    assert (v.is_borrowed, v.is_contiguous()) == (False, True)
    assert [copy.nbytes for copy in recording.copies()] == [v.nbytes]
    assert_holds(to_variable(frame), np.where(MIXED == -1, np.nan, MIXED), "f8")
    assert_holds(to_variable(frame, dtype="i2", fill=-1), MIXED, "i2")
    part = frame.drop(columns="w").iloc[::-2, ::-1]
    assert_holds(to_variable(part, fill=-1), MIXED[::-2, -2::-1], "f8")
    with pytest.raises(ol.CopyNeededError, match="columns"):
        to_variable(frame, zero_copy=True)


def test_empty_frames():
    assert_holds(to_variable(mixed_frame()[:0]), MIXED[:0], "f8")
    assert to_variable(mixed_frame()[[]]).shape == (3, 0)


@pytest.mark.parametrize("column", "fntc")
def test_missing_values_name_their_column(column):
    frame = mixed_frame()
    for value in (frame[column], frame[[column]], frame[["i", column]]):
        with pytest.raises(ValueError, match=f"column '{column}': 1 missing value"):
            to_variable(value, dtype="int64")


def test_nullable_integers():
    series = pd.Series([7, None, 9], dtype="Int64")
    assert_holds(to_variable(series), [7, np.nan, 9], "f8")
    for value in (series, series.array, pd.Index(series), series.tolist()):
        assert_holds(to_variable(value, dtype="int64", fill=-1), [7, -1, 9], "i8")
        assert_holds(to_variable(value, fill=-1), [7, -1, 9], "i8")
        with pytest.raises(ValueError, match="1 missing"):
            ol.stack([value], dtype="int64")
    for value in (pd.Series([2**53 + 1, None], dtype="Int64"), [2**53 + 1, pd.NA]):
        with pytest.raises(ValueError, match="would round"):
            to_variable(value)


def test_dummies_and_decimals():
    frame = pd.DataFrame({"x": [0.5, 1.5], "k": ["a", "b"], "d": [Decimal("0.25"), None]})
    wanted = [[0.5, 0.25, 1, 0], [1.5, np.nan, 0, 1]]
    assert_holds(to_variable(pd.get_dummies(frame, columns=["k"]), dtype="f4"), wanted, "f4")
    assert_holds(to_variable(frame["d"], dtype="f8", fill=3), [0.25, 3], "f8")
    with pytest.raises(TypeError, match=r"column 'd'.*pass a dtype"):
        to_variable(frame[["x", "d"]])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (pd.array(["a"], "string"), "string"),
        (np.array([{}]), "dict"),
        (pd.to_datetime(["2020"]), "datetime64"),
        (pd.to_datetime(["2020"], utc=True), "datetime64"),
        (pd.period_range("2020", periods=1, freq="D"), "period"),
        (pd.Categorical(["a"]), r"category.*\.cat\.codes"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_other_types_are_named(values, words):
    frame = pd.DataFrame({"good": [1.0], 5: values})
    for value in (frame, frame[5]):
        with pytest.raises(TypeError, match=f"column '5': .*type {words}"):
            to_variable(value, dtype="f4")


def test_a_column_that_pandas_had_to_build_is_not_borrowed():
    with ol.memory.record() as recording:
        v = to_variable(pd.Series(pd.arrays.SparseArray([0, 0, 8])))
    assert (v.tolist(), v.is_borrowed, len(recording.copies())) == ([0, 0, 8], False, 1)


def test_pyarrow_is_not_needed():
    run_python("""
        import sys
        sys.modules["pyarrow"] = None
        import pandas as pd
        frame = pd.DataFrame({"a": pd.array([1, None]), "b": pd.Categorical([2.5, 3]), "c": True})
        assert ol.to_variable(frame, fill=0).tolist() == [[1, 2.5, 1], [0, 3, 1]]
    """)


def readers():
    pl, duckdb = need("polars"), need("duckdb")
    arrow = {name: need(f"pyarrow.{name}") for name in ("parquet", "feather", "csv")}
    return {
        "parquet": [arrow["parquet"].read_table, pl.read_parquet, duckdb.read_parquet],
        "feather": [arrow["feather"].read_table, pl.read_ipc],
        "csv": [arrow["csv"].read_csv, pl.read_csv, duckdb.read_csv],
    }


@pytest.mark.parametrize("writer", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["parquet", "feather", "csv"])
def test_files(kind, writer, tmp_path, random):
    rows, path = 3000, str(tmp_path / f"table.{kind}")
    values = random.integers(0, 50, (rows, 4)).astype("f8")
    values[:, 0] /= 4
    values[:, 3] = values[:, 3] > 25
    values[random.random(rows) < 0.1, 2] = np.nan
    frame = pd.DataFrame(values, columns=["x", "count", "label", "flag"])
    frame = frame.astype({"count": "i4", "label": "Int64", "flag": "?"})
    if writer == "polars":
        getattr(need("polars").from_pandas(frame), f"write_{kind.replace('feather', 'ipc')}")(path)
    else:
        options = {"parquet": {"row_group_size": 700}, "feather": {"chunksize": 700}}
        getattr(frame, f"to_{kind}")(path, **options.get(kind, {"index": False}))
    read = getattr(pd, f"read_{kind}")
    backends = [lambda p, b=b: read(p, dtype_backend=b) for b in ("pyarrow", "numpy_nullable")]
    for reader in (*readers()[kind], read, *backends):
        assert_holds(to_variable(reader(path), dtype="f4"), values, "f4")
        filled = np.nan_to_num(values, nan=-1)
        assert_holds(to_variable(reader(path), dtype="i8", fill=-1), filled, "i8")
        with pytest.raises(ValueError, match=f"'label': {np.isnan(values).sum()} missing"):
            to_variable(reader(path), dtype="i8")
