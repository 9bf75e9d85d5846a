"""Columns as people have them, in one part or in shards."""

import collections
import datetime
import itertools
from decimal import Decimal

import numpy as np
import pytest
from support import need

import onloan as ol
from onloan.data import Field, Shards, batches, gather

pa = need("pyarrow")
pytestmark = pytest.mark.usefixtures("no_leaks")
PAD = Field(pad=0)
PEOPLE = {
    "n": [1, 2, 3],
    "text": ["a", None, "ç"],
    "ids": [[1, 2], [3], []],
    "words": [["x"], [], ["y", "z"]],
    "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "price": [Decimal("1.5"), Decimal("2.5"), None],
    "box": [{"w": 1.5, "tag": "p", "at": {"ids": [n]}} for n in range(3)],
}


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return batch.tolist() if isinstance(batch, ol.Variable) else batch


def table_of(library, table):
    return {
        "pyarrow": lambda: table,
        "chunks": lambda: pa.concat_tables([table[:1], table[1:1], table[1:]]),
        "stream": table.to_reader,
        "polars": lambda: need("polars").from_arrow(table),
        "pandas": lambda: table.to_pandas(types_mapper=need("pandas").ArrowDtype),
        "duckdb": lambda: need("duckdb").from_arrow(table),
        "datasets": lambda: need("datasets").Dataset(table),
        "shards": lambda: Shards([table[:2], table[:0], need("polars").from_arrow(table[2:])]),
    }[library]()


@pytest.mark.parametrize(
    "library", ["pyarrow", "chunks", "stream", "polars", "pandas", "duckdb", "datasets", "shards"]
)
def test_a_table_of_everything(library):
    data = table_of(library, pa.table(PEOPLE))
    loader = batches(data, 3, {"ids": PAD}, sampler=[2, 0, 1])
    wanted = {key: [column[row] for row in (2, 0, 1)] for key, column in PEOPLE.items()}
    wanted["ids"] = [[0, 0], [1, 2], [3, 0]]
    wanted["box"] = {"w": [1.5] * 3, "tag": ["p"] * 3, "at": {"ids": [[2], [0], [1]]}}
    assert [plain(batch) for batch in (*loader, *loader)] == [wanted] * 2


def test_a_frame_as_pandas_reads_it():
    need("pandas")
    frame = pa.table(PEOPLE).drop_columns("box").to_pandas()
    frame["kind"] = frame["text"].astype("category")
    batch = plain(gather(frame, [0, 2], {"ids": PAD, "price": Field("f4", fill=0)}))
    assert (batch["text"], batch["kind"]) == (["a", "ç"], ["a", "ç"])
    assert (batch["ids"], batch["price"]) == ([[1, 2], [0, 0]], [1.5, 0])
    assert [list(words) for words in batch["words"]] == [["x"], ["y", "z"]]


def test_one_field_passes_over_text_and_a_named_one_does_not():
    table = pa.table({"x": [1], "text": ["a"]})
    assert plain(gather(table, [0], Field("f4"))) == {"x": [1.0], "text": ["a"]}
    with pytest.raises(TypeError, match=r"\['text'\].*string"):
        batches(table, 1, {"text": Field("f4")})


def test_list_gives_the_rows_as_they_are():
    fields = {"ids": list, "box": list}
    batch = gather(pa.table(PEOPLE), [1], fields)
    assert (batch["ids"], batch["box"]) == ([[3]], [PEOPLE["box"][1]])
    assert gather({"a": np.array(["p", "q"]), "b": ["r", "s"]}, [1], list) == [{"a": "q", "b": "s"}]
    rows = gather(data := np.eye(2), [1], list)
    rows[0][:] = 7
    assert data.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.int32()), pa.large_list(pa.uint8()), pa.list_view(pa.float32())],
    ids=str,
)
def test_ragged_rows_are_read_through_their_offsets(kind, random):
    rows = [random.integers(1, 99, random.integers(9)).tolist() for _ in range(500)]
    cuts = [3, *np.sort(random.integers(3, 500, 30)), 500]
    column = pa.array(rows, kind)
    column = pa.chunked_array([column[a:b] for a, b in itertools.pairwise(cuts)])
    loader = batches((column, np.arange(3, 500)), 64, [Field("i8", offsets=True)], shuffle=True)
    for (values, offsets), numbers in loader:
        parts = np.split(values.numpy(), offsets.numpy()[1:-1])
        assert [part.tolist() for part in parts] == [rows[n] for n in numbers.tolist()]


def test_items_that_need_decoding():
    column = pa.array([[None], [1, None], [3]])[1:]
    assert gather(column, [1, 0], Field("i8", pad=0, fill=-1)).tolist() == [[3, 0], [1, -1]]
    assert gather(column[1:], [0], Field("i8", pad=0)).tolist() == [[3]]
    assert gather(pa.array([[True], []]), [0, 1], Field(pad=False)).tolist() == [[True], [False]]


def test_a_null_list_is_refused_before_any_batch():
    column = pa.chunked_array([[[1]], [[2, 3], None]])
    for data in column, column.to_pylist():
        with pytest.raises(ValueError, match=r"\['x'\]: row 2 is null.*fill_null\(\[\]\)"):
            batches({"x": data}, 1, PAD)
    for filled in column.fill_null([]), need("polars").from_arrow(column).fill_null([]):
        assert gather(filled, [2, 0], PAD).tolist() == [[0], [1]]


def test_offsets_that_leave_the_items_are_refused():
    offsets = np.array([0, 1, 2], "i4")
    column = pa.ListArray.from_arrays(pa.array(offsets), pa.array([7, 8]))
    offsets[1] = 1000
    with pytest.raises(BufferError, match="offsets of row 1"):
        gather(column, [1], PAD)


def test_a_data_sets_selection_is_read_in_place():
    datasets = need("datasets")
    labels = [None if n % 3 == 0 else n for n in range(60)]
    whole = datasets.Dataset.from_dict(
        {"ids": [[n] * (n % 5) for n in range(60)], "label": labels, "text": [*map(str, range(60))]}
    )
    split = whole.shuffle(seed=0).train_test_split(0.5, seed=0)["train"]
    chosen = split.filter(lambda row: row["label"] is not None)
    for data, rows in (chosen, list(chosen)), (Shards([chosen, chosen]), list(chosen) * 2):
        batch = gather(data, range(len(rows)), {"ids": Field(offsets=True)})
        assert batch["label"].dtype == "i8"
        assert batch["label"].tolist() == [row["label"] for row in rows]
        assert batch["text"] == [row["text"] for row in rows]
        assert batch["ids"][0].tolist() == [n for row in rows for n in row["ids"]]
    assert gather(chosen["ids"], [0], list) == [chosen[0]["ids"]]
    with pytest.raises(TypeError, match=r"transform.*with_format\(None\)"):
        batches(chosen.with_transform(dict), 2)
    with pytest.raises(TypeError, match=r"dtype.*with_format\(None\)"):
        batches(chosen.with_format("numpy", dtype="f2"), 2)


@pytest.mark.parametrize("gap", [None, [None]])
def test_nulls_that_a_filter_left_out_do_not_count(gap):
    whole = need("datasets").Dataset.from_dict({"ids": [[1, 2], gap, [3]], "n": [1, None, 3]})
    batch = gather(whole.select([2, 0]), [0, 1], {"ids": PAD})
    assert plain(batch) == {"ids": [[3, 0], [1, 2]], "n": [3, 1]} and batch["n"].dtype == "i8"


def test_lists_of_structs_are_matched_by_name():
    first = pa.table({"e": [[{"id": 2**53 + 1, "r": 0.5, "tag": "p"}], []]})
    second = pa.table({"e": [[{"tag": "q", "r": 1.5, "id": 1}, {"tag": None, "r": 2.0, "id": 2}]]})
    wanted = {
        "id": [[1, 2], [2**53 + 1, 0]],
        "r": [[1.5, 2], [0.5, 0]],
        "tag": [["q", None], ["p"]],
    }
    for fields in PAD, {"id": PAD, "r": PAD}:
        assert plain(gather(Shards([first, second]), [2, 0], {"e": fields}))["e"] == wanted
    assert gather(first, [1], PAD) == gather(first, [1]) == {"e": [[]]}
    with pytest.raises(TypeError, match="struct"):
        gather(pa.array([[[{"a": 1}]]]), [0], PAD)


def test_records_and_groups_are_dicts(tmp_path):
    records = np.array([(1, 0.5), (2, 1.5)], [("a", "i4"), ("b", ">f8")])
    group = need("zarr").open_group(tmp_path, mode="w")
    for name in "ab":
        group.create_array(name, data=records[name].copy())
    for data in records, group:
        assert plain(gather(data, [1], {"a": Field("f4")})) == {"a": [2], "b": [1.5]}


def test_text_in_hdf5(tmp_path):
    with need("h5py").File(tmp_path / "text.h5", "w") as file:
        file["text"] = ["a", "b"]
        assert gather(file["text"].asstr(), [1, 0]) == ["b", "a"]
        assert gather(file, [1, 0]) == {"text": [b"b", b"a"]}


def test_a_data_set_that_makes_its_rows_is_refused():
    torch = need("torch")
    with pytest.raises(TypeError, match="DataLoader with collate"):
        batches(torch.utils.data.TensorDataset(torch.ones(2), torch.ones(2)), 2)


def test_empty_rows_and_shards_change_nothing():
    for empty in [], pa.array([]), np.ones(0):
        assert gather(Shards([empty, [[1], [2, 3]]]), [0, 1], PAD).tolist() == [[1, 0], [2, 3]]
    for shape in (0, 4), (0,):
        batch = gather([np.ones(shape, "f4")] * 2, [0, 1], PAD)
        assert (batch.shape, batch.dtype) == ((2, *shape), "f4")


def test_an_empty_column_of_objects_has_no_batches(tmp_path):
    with need("h5py").File(tmp_path / "text.h5", "w") as file:
        stored = file.create_dataset("text", (0,), need("h5py").string_dtype())
        for empty in np.array([], object), stored:
            assert list(batches(Shards([empty, empty]), 2)) == gather(empty, []) == []


def test_a_data_sets_images_are_decoded():
    datasets, pictures = need("datasets"), need("PIL.Image")
    images = [pictures.new("RGB", (2, height), (height, 0, 0)) for height in (1, 2)]
    data = datasets.Dataset.from_dict({"image": images})
    assert gather(data, [1])["image"][0].size == (2, 2)
    assert gather(data, [0], Field("f4"))["image"].shape == (1, 1, 2, 3)
    batch = gather(data, [1, 0], {"image": PAD})["image"]
    assert batch[:, :, 0, 0].tolist() == [[2, 2], [1, 0]]


@pytest.fixture(params=["h5py", "zarr"])
def on_disk(request, tmp_path):
    """Stores an array, and counts the rows that each read asks for."""
    library, names = need(request.param), iter(range(99))

    def store(values):
        if request.param == "zarr":
            return library.create_array(str(tmp_path / str(next(names))), data=values)
        file = library.File(tmp_path / f"{next(names)}.h5", "w")
        request.addfinalizer(file.close)
        return file.create_dataset("x", data=values)

    return store


def test_arrays_on_disk_are_read_a_batch_at_a_time(on_disk, monkeypatch):
    values = np.arange(600, dtype=">i4").reshape(200, 3)
    stored, reads = on_disk(values), []
    read = type(stored).__getitem__
    monkeypatch.setattr(
        type(stored), "__getitem__", lambda x, key: reads.append(block := read(x, key)) or block
    )
    data = Shards([stored, values[:5], stored])
    whole = np.concatenate([values, values[:5], values])
    for rows, numbers in batches((data, np.arange(405)), 32, [Field(mean=1)], shuffle=True):
        np.testing.assert_array_equal(rows, whole[numbers.numpy()] - 1)
    assert max(map(len, reads)) <= 32
    assert gather(stored, [7, 3, 7]).tolist() == values[[7, 3, 7]].tolist()
    with pytest.raises(OverflowError, match="row 150"):
        gather(stored, [1, 150], Field("u1"))


@pytest.mark.parametrize("kind", [list, pa.array])
def test_a_null_list_is_refused_beside_an_array_too(on_disk, kind):
    for store in np.asarray, need("torch").tensor, on_disk:
        rows, inner = store(np.ones((1, 2))), store(np.ones((1, 2, 2)))
        for field in PAD, Field(offsets=True):
            with pytest.raises(ValueError, match="shard 1: row 1 is null"):
                gather({"x": Shards([rows, kind([[2.0, 3.0], None])])}, [0], field)
        with pytest.raises(ValueError, match="shard 1: a list 1 deep inside a row is null"):
            gather(Shards([inner, kind([[[2.0, 3.0], None]])]), [0], Field(pad=0, pad_axes=(0, 1)))
        assert gather(Shards([rows, kind([[2.0]])]), [1, 0], PAD).tolist() == [[2, 0], [1, 1]]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_shards_of_any_layout_are_read_in_place(random, tmp_path, prefetch):
    whole = random.random((3000, 700), "f4")
    np.save(tmp_path / "part.npy", whole[2000:].astype(">f4"))
    parts = np.split(whole[:1500], np.sort(random.integers(0, 1500, 100)))
    parts += [need("torch").tensor(whole[1500:1800]), np.asfortranarray(whole[1800:2000])]
    shards = Shards([*parts, np.load(tmp_path / "part.npy", "r")])
    ol.memory.reset_peak_stats()
    before = ol.memory.stats().allocated
    for rows, numbers in batches((shards, np.arange(3000)), 100, shuffle=True, prefetch=prefetch):
        np.testing.assert_array_equal(rows, whole[numbers.numpy()], strict=True)
    assert ol.memory.stats().peak_allocated - before < 5 * rows.nbytes


@pytest.fixture
def unpinned(monkeypatch):
    """Makes tensors that can't be pinned, as an older torch's, and lists looks at their storage."""
    torch, looks = need("torch"), []
    monkeypatch.setattr("onloan._peers.torch.protect", lambda storage, insists: False)

    class Unpinned:
        def __init__(self, values):
            self.tensor = torch.tensor(values)

        def __getattr__(self, name):
            if name == "untyped_storage":
                looks.append(name)
            return getattr(self.tensor, name)

    return Unpinned, looks


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_reopens_only_the_unpinned_shards_that_it_reads(random, unpinned, shuffle):
    tensor, looks = unpinned
    whole = random.random((400, 3))
    parts = np.split(whole, np.sort(random.integers(0, 400, 200)))
    shards = Shards([tensor(part) if at % 3 else part for at, part in enumerate(parts)])
    epoch = iter(batches((shards, np.arange(400)), 4, shuffle=shuffle, prefetch=0))
    first = next(epoch)
    looks.clear()
    for rows, numbers in first, *epoch:
        np.testing.assert_array_equal(rows, whole[numbers.numpy()], strict=True)
    assert 0 < len(looks) <= 2 * len(whole)


def test_a_shard_beside_an_unpinned_one_is_converted_once_for_an_epoch(unpinned):
    tensor, looks = unpinned
    shard = tensor(np.arange(3))
    loader = batches(Shards([shard, pa.array([3, None]), [5]]), 2, Field(fill=-1), prefetch=0)
    for start in 0, 10:
        shard.tensor[0] = start
        epoch = iter(loader)
        first = next(epoch)
        looks.clear()
        shard.tensor.share_memory_()
        assert [batch.tolist() for batch in (first, *epoch)] == [[start, 1], [2, 3], [-1, 5]]
        assert not looks


@pytest.mark.parametrize("protocol", ["__array__", "__array_interface__", "__dlpack__"])
def test_a_column_with_no_len_has_all_its_rows(protocol):
    values = np.arange(10).reshape(5, 2)
    column = type("Column", (), {protocol: getattr(values, protocol)})()
    assert [batch.tolist() for batch in batches(column, 5)] == [values.tolist()]
    assert gather(Shards([column, column]), [9, 0]).tolist() == [[8, 9], [0, 1]]


def test_shards_have_one_dtype_though_only_some_have_nulls():
    loader = batches(Shards([pa.array([1, 2]), pa.array([3, None])]), 2, output="numpy")
    np.testing.assert_array_equal(list(loader), [[1, 2], [3, np.nan]], strict=True)


def test_shards_of_different_widths_can_be_padded():
    shards = Shards([np.ones((1, 2), "i1"), np.ones((1, 3), "i4")])
    assert gather(shards, [0, 1], Field("i8", pad=0)).tolist() == [[1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([np.ones((2, 3)), np.ones((2, 4))], r"shard 1 has rows of shape \(4,\), but shard 0"),
        ([np.ones(2), np.ones(2, "f4")], "shard 1 holds float32.*give the field a dtype"),
        ([{"a": [1]}, {"a": [1], "b": [2]}], r"shard 1 has field \['b'\], which shard 0 lacks"),
        ([{"a": [1]}, {"a": ["x"]}], r"\['a'\]: shard 0 holds numbers, but shard 1 doesn't"),
        ([{"a": [1], "b": [1, 2]}, {"a": [1, 2], "b": [1]}], r"shard 0: field \['b'\] has 2"),
    ],
)
def test_shards_that_disagree_are_refused_at_once(parts, words):
    with pytest.raises(ValueError, match=words):
        batches(Shards(parts), 1)


def test_gather_takes_indices_of_any_kind():
    Pair = collections.namedtuple("Pair", "x y")
    data = Pair(np.arange(5) * 2, need("torch").arange(5))
    kinds = list, tuple, np.uint8, pa.array, need("torch").tensor, ol.to_variable
    for indices in *(kind([3, 1]) for kind in kinds), range(3, 0, -2), np.array([3, 1], ">i2"):
        batch = gather(data, indices)
        assert (batch.x.tolist(), batch.y.tolist()) == ([6, 2], [3, 1])
    data.y.resize_(1000)  # it was only copied from
    assert gather(np.ones((2, 3)), []).shape == (0, 3)
    assert gather(pa.array([[1]]), [], PAD).shape == (0, 0)


@pytest.mark.parametrize(
    ("indices", "error", "words"),
    [
        ([0, 3], IndexError, "index 3 is out of bounds for 3 rows"),
        ([-1], IndexError, "index -1"),
        ([2**64 - 1], IndexError, f"index {2**64 - 1}"),
        ([0.5], TypeError, "integers"),
        ([True, False, True], TypeError, "flatnonzero"),
        ([[0]], ValueError, "a list or a vector"),
    ],
)
def test_bad_indices(indices, error, words):
    for data in np.ones(3), ["a", "b", "c"]:
        with pytest.raises(error, match=words):
            gather(data, indices)
