"""An operand with a meaning of its own gives its own result, or is refused."""

import operator

import numpy as np
import pytest
from gradient_checks import leaf
from support import need

import onloan as ol

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X, Y = np.array([[1.0, 2], [3, 4]]), np.array([[0.5, 1], [2, 1.5]])


class Tropical(np.ndarray):
    def __add__(self, other):
        return np.maximum(np.asarray(self), np.asarray(other))

    __radd__ = __add__


OPERANDS = {
    "matrix": lambda: np.matrix(Y),
    "subclass": lambda: Y.view(Tropical),
    "astropy": lambda: Y * need("astropy.units").km,
    "percent": lambda: Y * need("astropy.units").percent,
    "pint": lambda: need("pint").get_application_registry().Quantity(Y, "km"),
    "masked": lambda: np.ma.masked_less(Y, 1),
    "sparse matrix": lambda: need("scipy.sparse").csr_matrix(Y),
    "sparse array": lambda: need("scipy.sparse").csr_array(Y),
    "frame": lambda: need("pandas").DataFrame(Y),
    "series": lambda: need("pandas").Series(Y[0], [1, 0]),
}
OPERATORS = ["add", "sub", "mul", "truediv", "pow", "matmul", "lt"]


def meaning(result):
    unit = str(getattr(result, "unit", None) or getattr(result, "units", ""))
    result = getattr(result, "magnitude", result)  # pint keeps a Variable inside
    if isinstance(result, ol.Variable):
        result = result.numpy()
    if hasattr(result, "toarray"):
        result = result.toarray()
    if isinstance(result, np.ma.MaskedArray):
        return unit, result.tolist()
    return unit, np.asarray(result, float).round(9).tolist()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", OPERANDS)
def test_the_result_is_that_with_an_array_or_a_refusal(kind, order):
    x = X[0] if kind == "series" else X
    for name in OPERATORS:
        operate = getattr(operator, name)
        for variable in ol.to_variable(x), leaf(x):
            try:
                ours = operate(*(variable, OPERANDS[kind]())[::order])
            except (TypeError, ValueError, RuntimeError, NotImplementedError):
                continue
            if not variable.stop_gradient and name != "lt":
                assert not getattr(ours, "magnitude", ours).stop_gradient, name
            assert meaning(ours) == meaning(operate(*(x, OPERANDS[kind]())[::order])), name


def test_a_matrix_multiplies_as_a_matrix():
    assert (ol.to_variable(X) * np.matrix(Y)).tolist() == (X @ Y).tolist()
    with pytest.raises(TypeError):
        np.matrix(Y) * ol.to_variable(X)


def test_operands_that_are_only_their_values_keep_the_gradient():
    class Plain(np.ndarray):
        pass

    for operand in Y.view(Plain), np.ma.array(Y), OPERANDS["frame"]():
        w = leaf(X)
        (w * operand).backward()
        assert w.grad.tolist() == Y.tolist()
    assert not (leaf(X) + np.matrix(Y)).stop_gradient
