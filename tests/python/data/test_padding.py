"""Padding, cutting and packing, and the advice that their errors give."""

import collections
import re

import numpy as np
import pytest
from support import need

import onloan as ol
from onloan.data import Field, batches, collate, gather

pytestmark = pytest.mark.usefixtures("no_leaks")
ROWS = [[1, 2, 3], [4], []]


def lists(leaf):
    return [part.tolist() for part in leaf] if isinstance(leaf, tuple) else leaf.tolist()


def every_way(rows, field):
    """The batch, once samples, a list of rows and an Arrow column have all given it."""
    pa = need("pyarrow")
    column = pa.array([rows[0], *rows])[1:]
    chunked = pa.chunked_array([column[:1], column[1:1], column[1:]])
    wanted = lists(collate(rows, field))
    for data in rows, column, chunked:
        assert lists(gather(data, range(len(rows)), field)) == wanted
    return wanted


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, [[1, 2, 3], [4, 0, 0], [0, 0, 0]]),
        ({"side": "left"}, [[1, 2, 3], [0, 0, 4], [0, 0, 0]]),
        ({"side": "center", "length": 4}, [[1, 2, 3, 0], [0, 4, 0, 0], [0, 0, 0, 0]]),
        ({"multiple": 2}, [[1, 2, 3, 0], [4, 0, 0, 0], [0, 0, 0, 0]]),
        ({"length": 2, "truncate": "right"}, [[1, 2], [4, 0], [0, 0]]),
        ({"length": 2, "truncate": "left", "side": "left"}, [[2, 3], [0, 4], [0, 0]]),
    ],
)
def test_one_axis(options, wanted):
    values, mask = every_way(ROWS, Field(pad=0, mask=True, mask_dtype=bool, **options))
    assert (values, mask) == (wanted, np.array(wanted, bool).tolist())


def test_packing():
    assert every_way(ROWS, Field(offsets=True)) == [[1, 2, 3, 4], [0, 3, 4, 4]]
    cut = Field(offsets=True, length=2, truncate="left")
    assert every_way(ROWS, cut) == [[2, 3, 4], [0, 2, 3, 3]]
    batch = collate([{"ids": row} for row in ROWS], {"ids": Field(offsets="starts")})
    assert {key: lists(leaf) for key, leaf in batch.items()} == {
        "ids": [1, 2, 3, 4],
        "starts": [0, 3, 4, 4],
    }


def test_cutting_alone_needs_no_pad():
    assert every_way([[1, 2, 3], [4, 5]], Field(length=2, truncate="right")) == [[1, 2], [4, 5]]


def test_what_is_cut_off_is_not_checked():
    assert every_way([[1, 300]], Field("u1", length=1, truncate="right")) == [[1]]


def test_images_on_a_canvas():
    images = [np.full((2, 3, 3), 9, "u1"), np.full((3, 1, 3), 7, "u1")]
    field = Field("f4", axes=(2, 0, 1), pad=0, pad_axes=(0, 1), length=4, mask=True)
    canvas, mask = collate(images, field, output="numpy")
    assert (canvas.shape, mask.shape) == ((2, 3, 4, 4), (2, 4, 4))
    np.testing.assert_array_equal(canvas, (mask.T * [9, 7]).T[:, None].repeat(3, 1))
    assert mask.sum((1, 2)).tolist() == [6, 3]
    assert collate(images[:1], Field(axes=(2, 0, 1), pad=0, length=640)).shape == (1, 3, 640, 3)
    with pytest.raises(ValueError, match=r"sample 1 has shape \(3, 1, 1\).*pad_axes"):
        collate([images[0], images[1][..., :1]], field)


NESTED = [[[1, 2], [3]], [[4, 5, 6]], []]


def test_lists_inside_a_sample():
    values, mask = every_way(NESTED, Field(pad=0, pad_axes=(0, 1), mask=True))
    assert values == [[[1, 2, 0], [3, 0, 0]], [[4, 5, 6], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]]
    assert mask == np.minimum(values, 1).tolist()
    cut = Field(pad=0, pad_axes=(-1, 0), length=(2, 1), truncate="left", side="left")
    assert every_way(NESTED, cut) == [[[0, 3]], [[5, 6]], [[0, 0]]]
    turned = Field(pad=0, pad_axes=(0, 1), axes=(1, 0), mask=True)
    assert every_way(NESTED, turned) == [np.swapaxes(x, 1, 2).tolist() for x in (values, mask)]
    deep = [[[[1], [2, 3]]], [[[4]], [[5]]]]
    assert every_way(deep, Field(pad=0, pad_axes=(0, 1, 2))) == [
        [[[1, 0], [2, 3]], [[0, 0], [0, 0]]],
        [[[4, 0], [0, 0]], [[5, 0], [0, 0]]],
    ]


def test_even_lists_give_what_arrays_give(random):
    arrays = [random.integers(1, 9, (2, length)) for length in (3, 1, 2)]
    for pad_axes in 1, (0, 1), -1:
        field = Field(pad=0, pad_axes=pad_axes, mask=True, side="center", multiple=2)
        assert every_way([x.tolist() for x in arrays], field) == lists(collate(arrays, field))
    with pytest.raises(ValueError, match="add that axis to the field's pad_axes"):
        collate([[[1], [2, 3]]], Field(pad=0, pad_axes=1, mask=True))
    with pytest.raises(ValueError, match="add that axis to the field's pad_axes"):
        collate(NESTED, Field(pad=0, pad_axes=1))


@pytest.mark.parametrize(
    "shapes", [[(2,), (3,)], [(2, 4), (2, 5)], [(2, 4, 3), (2, 5, 3), (3, 5, 3)]]
)
@pytest.mark.parametrize("given", [{}, {"pad": 0}])
def test_the_advice_on_shapes_works(shapes, given):
    samples = [np.ones(shape) for shape in shapes]
    if given and len(shapes[0]) == 1:
        given = {}
    with pytest.raises(ValueError, match=r"sample \d has shape") as refusal:
        collate(samples, Field(**given))
    advice = str(refusal.value).split("; ")[1]
    options = given | ({"pad": 0} if "`pad`" in advice else {})
    if axes := re.search(r"pad_axes=(\(.*\))", advice):
        options["pad_axes"] = eval(axes[1])
    assert collate(samples, Field(**options)).shape[1:] == tuple(np.max(shapes, 0))


def test_a_long_row_is_named_and_can_be_cut():
    column = need("pyarrow").array([[1], [2], [3, 4, 5]])
    with pytest.raises(ValueError, match=r"""\['x'\]: row 2 has length 3.*truncate="right\""""):
        gather({"x": column}, [2, 0], Field(pad=0, length=2))
    assert gather(column, [2], Field(pad=0, length=2, truncate="right")).tolist() == [[3, 4]]


@pytest.mark.parametrize(
    "options",
    [
        {"truncate": "right"},
        {"side": "middle"},
        {"multiple": 0},
        {"pad_axes": ()},
        {"length": (1, 2)},
        {"offsets": True, "pad": 0},
        {"offsets": True, "mask": True},
        {"offsets": True, "pad_axes": 1},
        {"mask_dtype": "U1"},
    ],
)
def test_options_that_make_no_sense_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError)):
        Field(**options)


def test_optional_and_list():
    fields = {"y": Field("f4", optional=True), "boxes": list}
    batch = collate([{"x": 1, "boxes": [1]}, {"x": 2, "boxes": None}], fields)
    assert (batch["x"].tolist(), batch["boxes"], len(batch)) == ([1, 2], [[1], None], 2)
    assert gather({"boxes": ROWS}, [1], fields) == {"boxes": [[4]]}
    assert collate([{"y": 1, "boxes": 0}], fields)["y"].dtype == "f4"
    with pytest.raises(KeyError, match="lacks the key 'y'"):
        collate([{"y": 1, "boxes": 0}, {"boxes": 0}], fields)


def test_missing_text_stays_text_in_any_order():
    for gap in None, np.nan:
        for fields in None, Field("f4"):
            assert collate([{"t": gap}, {"t": "a"}], fields)["t"] == [gap, "a"]
    with pytest.raises(TypeError, match="`list`"):
        collate([{"t": None}])
    with pytest.raises(ValueError, match="sample 1: None has no length"):
        collate([np.ones(2), None], Field(pad=0, fill=0))


def test_an_empty_tensor_has_no_say_in_the_dtype():
    torch = need("torch")
    assert collate([torch.tensor([]), torch.tensor([1, 2])], Field(pad=0)).dtype == "i8"


def test_any_mapping_gets_the_batch_and_keeps_its_sample():
    class Wrapper(collections.abc.MutableMapping):
        def __init__(self, entries):
            self.entries = dict(entries)

        __getitem__ = lambda self, key: self.entries[key]  # noqa: E731
        __setitem__ = lambda self, key, value: self.entries.update({key: value})  # noqa: E731
        __delitem__ = None
        __iter__ = lambda self: iter(self.entries)  # noqa: E731
        __len__ = lambda self: len(self.entries)  # noqa: E731

    class Attributes(dict):
        def __init__(self, entries):
            super().__init__(entries)
            self.__dict__ = self

    for kind in collections.Counter, Wrapper, Attributes:
        samples = [kind({"x": 1}), kind({"x": 2})]
        batch = collate(samples)
        assert (type(batch), batch["x"].tolist(), samples[0]["x"]) == (kind, [1, 2], 1)
    assert batch.x.tolist() == [1, 2]


def test_a_mapping_or_a_table_is_no_list_of_values():
    frame = need("pandas").DataFrame([[10, 11]])
    for value in frame, need("pyarrow").table({"a": [1]}), {1: 2}, collections.UserDict({0: 5}):
        for way in ol.stack, ol.concat:
            with pytest.raises(TypeError, match="its keys, its columns or its rows"):
                way(value)
    with pytest.raises(TypeError, match="not supported"):
        ol.to_variable(collections.UserDict({0: 5}))


@pytest.mark.parametrize("rows", [[[1], [2, 3]], [[1], np.array([2, 3])]])
def test_the_advice_for_ragged_lists_works(rows):
    with pytest.raises(ValueError, match=r"ragged.*Field\(pad=0\)"):
        batches({"ids": rows}, 2)
    (batch,) = batches({"ids": rows}, 2, Field(pad=0))
    assert batch["ids"].tolist() == [[1, 0], [2, 3]]
