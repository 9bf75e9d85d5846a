"""Tables and columns as other libraries really hand them over."""

import io
import sys

import numpy as np
import pytest
from support import PEAK_RESIDENT, need, run_python

import onloan as ol
from onloan import to_variable
from onloan.data import Field, batches, collate

pa, pd = need("pyarrow"), need("pandas")
pytestmark = pytest.mark.usefixtures("no_leaks")


def whole(data, fields=None):
    return next(iter(batches(data, 1000, fields)))


def through_parquet(frame):
    frame.to_parquet(file := io.BytesIO())
    return pa.BufferReader(file.getvalue())


def test_a_slice_of_a_tensor_column_starts_where_it_was_cut():
    rows = np.arange(16).reshape(4, 2, 2)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    for part in column[2:], need("polars").from_arrow(column)[2:].to_arrow():
        assert to_variable(part).tolist() == whole(part).tolist() == rows[2:].tolist()
        assert not hasattr(part, "__dlpack__") or ol.from_dlpack(part).tolist() == rows[2:].tolist()


def test_a_nan_in_pandas_is_filled():
    assert to_variable(pd.Series([1, None]), dtype="f4", fill=0).tolist() == [1, 0]


def test_collate_refuses_a_table():
    for table in pd.DataFrame([[1, 2], [3, 4]]), pa.table({"a": [1, 2], "b": [3, 4]}):
        with pytest.raises(TypeError, match="use batches"):
            collate(table)


@pytest.mark.parametrize("name", [None, "id"])
def test_a_stored_index_is_no_feature(name):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4]}).iloc[[0, 1, 3]].rename_axis(name)
    table = need("pyarrow.parquet").read_table(through_parquet(frame))
    for value in table, table.to_batches()[0], pa.concat_tables([table, table]):
        for way in to_variable, whole:
            with pytest.raises(ValueError, match=r"index of a pandas frame.*drop_columns"):
                way(value)
    assert to_variable(table.drop_columns([name or "__index_level_0__"])).shape == (3, 1)


@pytest.mark.parametrize("storage", [pa.array([1, 2]).dictionary_encode(), pa.array([[1], [2]])])
def test_an_unknown_extension_is_refused(storage):
    class Secret(pa.ExtensionType):
        def __init__(self):
            super().__init__(storage.type, "test.secret")

        def __arrow_ext_serialize__(self):
            return b""

    with pytest.raises(TypeError, match=r"test\.secret"):
        to_variable(pa.ExtensionArray.from_storage(Secret(), storage))


def test_a_data_set_gives_the_columns_that_its_rows_have():
    dataset = need("datasets").Dataset.from_dict({"a": [1, 2], "b": [3, 4], "c": [5, 6]})
    for all_columns in False, True:
        formatted = dataset.with_format("numpy", ["b"], output_all_columns=all_columns)
        assert set(whole(formatted)) == set(formatted[0])


def test_a_column_from_small_arrow_libraries():
    nanoarrow, arro3 = need("nanoarrow"), need("arro3.core")
    chunks = pa.chunked_array([[1, 2], [3]])
    makers = (
        nanoarrow.ArrayStream,
        nanoarrow.Array,
        arro3.ChunkedArray,
        arro3.ArrayReader.from_arrow,
    )
    for make in makers:
        assert to_variable(make(chunks)).tolist() == [1, 2, 3], make
        loader = batches(make(chunks), 3)
        assert [batch.tolist() for batch in [*loader, *loader]] == [[1, 2, 3]] * 2, make


def test_pandas_bare_arrays_and_embeddings():
    assert to_variable(pd.array([1, None]), fill=0).tolist() == [1, 0]
    assert to_variable(pd.Categorical([7, 9, 7])).tolist() == [7, 9, 7]
    frame = pd.read_parquet(through_parquet(pd.DataFrame({"e": [[1.0, 2], [3, 4]]})))
    assert to_variable(frame["e"]).tolist() == whole(frame)["e"].tolist() == [[1, 2], [3, 4]]


def test_run_ends_and_list_views():
    runs = pa.RunEndEncodedArray.from_arrays([2, 3, 6], [7, None, 9])
    assert to_variable(runs[1:5], fill=0).tolist() == [7, 0, 9, 9]
    views = pa.ListViewArray.from_arrays([2, 0, 1], [2, 2, 2], [1, 2, 3, 4])
    assert to_variable(views).tolist() == [[3, 4], [1, 2], [2, 3]]


def test_pyarrow_takes_a_variable_as_it_takes_an_array():
    assert pa.array(ol.ones((2, 1)), pa.list_(pa.float32())).to_pylist() == [[1], [1]]
    with pytest.raises((TypeError, ValueError), match="mask"):
        pa.array(ol.ones(2), mask=np.array([True, False]))


def test_every_batch_of_nullable_integers_has_one_dtype():
    loader = batches(pd.array([1, 2, None, 4]), 2, Field(fill=np.nan), output="numpy")
    np.testing.assert_array_equal(list(loader), [[1, 2], [np.nan, 4]], strict=True)
    assert collate([1, 2], Field(fill=np.nan)).dtype == "f8"


def test_a_write_to_a_batch_never_reaches_a_column():
    loader = batches(pa.array([2.0, None]), 2, Field(fill=4))
    for _ in range(2):
        batch = next(iter(loader))
        assert batch.tolist() == [2, 4]
        batch /= 2


def hide(monkeypatch, kind, name):
    """Makes a private attribute look absent to onloan, as if its library had renamed it."""

    def look_up(value, wanted):
        if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("onloan"):
            hidden.append(name)
            raise AttributeError(name)
        return object.__getattribute__(value, wanted)

    hidden = []
    monkeypatch.setattr(kind, "__getattribute__", look_up, raising=False)
    if hasattr(kind, "__getattr__"):
        monkeypatch.setattr(kind, "__getattr__", look_up)
    return hidden


def test_public_calls_serve_without_pandas_private_names(monkeypatch):
    mixed = pd.DataFrame({"a": [1.5, 2], "b": pd.array([3, None]), "c": [True, False]})
    uses = (
        hide(monkeypatch, pd.DataFrame, "_mgr"),
        hide(monkeypatch, pd.arrays.IntegerArray, "_mask"),
    )
    assert to_variable(mixed, fill=0).tolist() == [[1.5, 3, 1], [2, 0, 0]]
    assert to_variable(pd.DataFrame(np.eye(2)), zero_copy=True).tolist() == [[1, 0], [0, 1]]
    assert all(uses)


def test_public_calls_serve_without_a_data_sets_private_names(monkeypatch):
    datasets = need("datasets")
    shuffled = datasets.Dataset.from_dict({"a": range(600)}).shuffle(seed=0)
    wanted = [row["a"] for row in shuffled]
    assert whole(shuffled)["a"].tolist() == wanted
    uses = hide(monkeypatch, datasets.Dataset, "_indices")
    assert whole(shuffled)["a"].tolist() == wanted
    assert uses


GROWTH = f"""{PEAK_RESIDENT}
import pyarrow as pa
from onloan.data import batches
def growth(action):
    before = peak_resident()
    action()
    return peak_resident() - before
"""


@pytest.mark.uninstrumented
def test_a_split_data_set_takes_memory_in_proportion():
    need("datasets")
    run_python(f"""{GROWTH}
import datasets
table = pa.table({{f"c{{n}}": np.arange(40_000) for n in range(18)}})
split = datasets.Dataset(table).train_test_split(0.1, seed=0)["train"]
assert growth(lambda: (ol.to_variable(split), list(batches(split, 512)))) < 80 << 20
""")


@pytest.mark.uninstrumented
def test_columns_that_are_cut_at_different_rows_take_memory_in_proportion():
    run_python(f"""{GROWTH}
column = pa.array(np.arange(501.0))
table = pa.table({{str(n): pa.chunked_array([column[:n], column[n:]]) for n in range(1, 501)}})
assert growth(lambda: (ol.to_variable(table), list(batches(table, 64)))) < 30 << 20
assert (ol.to_variable(table).numpy().T == np.arange(501)).all()
""")
