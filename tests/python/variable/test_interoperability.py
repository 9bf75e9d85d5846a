"""The tables in docs/interoperability.md, and the protocols behind them."""

import ctypes
import gc
import re
import types

import numpy as np
import pytest
from gradient_checks import leaf
from support import ROOT, address, need, random_layout

import onloan as ol

MATRIX = np.arange(12, dtype="f4").reshape(4, 3) ** 2
INPUTS = {
    "matrix": MATRIX,
    "vector": MATRIX[0],
    "image": MATRIX.astype("u1"),
    "mask": np.array([True, False, True, True]),
}
ROWS = [
    row
    for line in (ROOT / "docs" / "interoperability.md").read_text().splitlines()
    if len(row := [cell.strip(" `") for cell in line.split("|")[1:-1]]) > 2 and row[1] in INPUTS
]
ALIASES = {
    "jnp": "jax.numpy",
    "Image": "PIL.Image",
    "pd": "pandas",
    "pl": "polars",
    "pa": "pyarrow",
}


def create_session():
    model = need("onnx.parser").parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[4,3] x) => (float[4,3] y) { y = Neg(x) }'
    )
    return need("onnxruntime").InferenceSession(model.SerializeToString())


def names_for(*calls):
    makers = {
        "frame": lambda: need("pandas").DataFrame(MATRIX),
        "session": create_session,
        "plt": lambda: need("matplotlib.figure").Figure().subplots(),
    }
    names = {}
    for call in calls:
        name = re.match(r"\w+", call)[0]
        if name in makers or name in ALIASES:
            names[name] = makers[name]() if name in makers else need(ALIASES[name])
        else:
            need(call.partition("(")[0].rpartition(".")[0])
            names[name] = need(name)
    return names


def run(call, names, x):
    result = eval(call, names | {"x": x})
    return result.numpy() if isinstance(result, ol.Variable) else np.asarray(result)


def test_the_tables_were_read():
    assert {len(row) for row in ROWS} == {3, 4}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[2])
def test_the_manual_says_who_takes_a_variable(row):
    _, kind, *calls = row
    if "array_api" in calls[-1] and np.__version__ < "2":
        pytest.skip("NumPy 1 is no array API namespace")
    names, v = names_for(*calls), ol.to_variable(INPUTS[kind], zero_copy=False)
    expected = run(calls[0], names, INPUTS[kind].copy())
    np.testing.assert_array_equal(run(calls[-1], names, v), expected, strict=True)
    if len(calls) == 2:
        with pytest.raises(Exception):  # noqa: B017 - each library has its own
            run(calls[0], names, v)


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 is no array API namespace")
def test_the_array_api_keeps_gradients():
    einops, w = need("einops.array_api"), leaf(np.ones((2, 3)))
    einops.reduce(einops.repeat(w, "a b -> (b 4) a"), "b a -> a", "sum").backward([1, 2])
    assert w.grad.tolist() == [[4] * 3, [8] * 3]
    assert w.__array_namespace__(api_version="2022.12") is np
    with pytest.raises(ValueError, match="1999"):
        w.__array_namespace__(api_version="1999.12")


def through_interface(v):
    return np.asarray(types.SimpleNamespace(__array_interface__=v.__array_interface__, keeps=v))


def test_the_array_interface_describes_any_layout(random):
    array = random_layout(random, MATRIX)
    seen = through_interface(ol.to_variable(array))
    gc.collect()
    np.testing.assert_array_equal(seen, array, strict=True)
    assert address(seen) == address(array)
    assert not through_interface(ol.to_variable(b"ab")).flags.writeable
    assert through_interface(ol.zeros((0, 2))).shape == (0, 2)
    picture = need("PIL.Image").fromarray(ol.to_variable(INPUTS["image"]).T[::-1])
    assert np.array_equal(picture, INPUTS["image"].T[::-1])


def through_ctypes(v):
    return np.ctypeslib.as_array((ctypes.c_double * v.size).from_address(v.ctypes.data))


@pytest.mark.parametrize("route", [through_interface, through_ctypes])
def test_an_address_respects_the_gate(route):
    x = ol.empty(1 << 20, "f8").copy_(ol.full(1, 2.0), non_blocking=True)
    outside = route(x)
    assert outside[-1] == 2
    w = leaf(np.ones(x.shape))
    y = w * x
    outside[...] = 0
    y.backward()
    assert np.all(w.gradient() == 2)


def test_what_an_address_cannot_describe_has_none():
    need("ml_dtypes")
    narrow = ol.ones(2, "bfloat16")
    assert not hasattr(narrow, "__array_interface__")
    assert not hasattr(leaf(np.ones(2)), "__array_interface__")
    assert not hasattr(ol.ones((2, 3)).T, "ctypes")
    assert (np.asarray(narrow).dtype, narrow.tobytes()) == (narrow.dtype, b"\x80\x3f" * 2)
