"""Every operator, forward and backward, on a thread with the smallest stack that Python allows."""

import os

import pytest
from support import at_instruction_set, run_with_small_stacks

PROGRAM = """
import threading
import numpy.random  # whose first import needs more stack than the thread has

def operands(shape, dtype):
    rows, columns = shape
    values = np.random.default_rng(0).random((2 * rows, 2 * columns)) + 1
    values = ol.to_variable(values.astype(dtype), zero_copy=False)
    return [
        values[:rows, :columns].clone(),
        values[::2, ::-2],
        values[:rows, :columns].T.clone().T,
    ]

def calls(x, y):
    rows = np.arange(len(x))
    labels = rows % x.shape[1]
    yield from (x + y, x * 2, x / y[0], x**y, -x, x < y, x.clip(1, y), ol.where(x > y, x, y))
    yield from (x.exp(), x.gelu(), x.tanh(), x.T.astype("f2").T + y)
    for axis in None, 0, 1:
        yield from (x.sum(axis), x.mean(axis), x.max(axis), x.argmax(axis))
    for axis in 0, 1:
        yield from (x.softmax(axis), x.log_softmax(axis), x.take([0, -1], axis))
    yield from (x.layer_norm(y[0], y[1]), x.cross_entropy(labels), x[rows, labels], x[x > 1])
    yield from (x[:300] @ y[:300].T, x.T[:300] @ y[:, :300], x @ y[0], y[:, 0] @ x)
    yield ol.add(x.detach(), y.detach(), out=ol.empty(x.shape[::-1], "f8").T)
    total = x * 1
    total += y
    yield total

def sweep(shapes, totals):
    for shape in shapes:
        for dtype, other in ("f4", "f4"), ("f2", "f8"), ("f8", "i2"), ("i4", "i4"):
            xs, ys = operands(shape, dtype), operands(shape, other)
            for x, y in zip(xs, ys[::-1]):
                x.stop_gradient = x.dtype.kind != "f"
                for result in calls(x, y):
                    if not result.stop_gradient:
                        result.backward()
                    totals.append(result.detach().sum(dtype="f8").item())

def streamed(totals):
    x = ol.ones((2500, 2500))
    totals += [(x + x.T).sum().item(), (x + x.astype("f8")).sum().item()]

def everything(totals):
    sweep([(3, 5), (70, 40), (450, 410), (20_000, 3)], totals)
    streamed(totals)

ours, expected = [], []
thread = threading.Thread(target=everything, args=[ours])
thread.start()
thread.join()
everything(expected)
np.testing.assert_allclose(ours, expected, rtol=1e-5)
"""


@pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers need more stack")
@pytest.mark.parametrize("level", ["baseline", "avx512"])  # at the first, BLAS would get products
def test_the_smallest_stack_is_enough(level):
    run_with_small_stacks(PROGRAM, env=at_instruction_set(level))
