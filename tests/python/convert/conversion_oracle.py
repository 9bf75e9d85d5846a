"""The conversion's rules as the manual gives them, on Python's numbers, one at a time."""

import math
from fractions import Fraction

import numpy as np

# The bits of precision, the least exponent of a normal number, and the greatest.
FLOATS = {2: (11, -14, 15), 4: (24, -126, 127), 8: (53, -1022, 1023)}


class RefusedError(Exception):
    """Its arguments are the errors that apply, any of which may be the one that is raised."""


def limits_of(dtype):
    bits = 8 * dtype.itemsize
    if dtype.kind == "b":
        return 0, 1
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def round_to_float(value, dtype):
    if value == 0 or not math.isfinite(value):
        return float(value)
    precision, least, greatest = FLOATS[dtype.itemsize]
    step = Fraction(2) ** (max(math.frexp(value)[1] - 1, least) - precision + 1)
    rounded = round(Fraction(value) / step) * step
    return float(rounded) if abs(rounded) < 2 ** (greatest + 1) else math.copysign(math.inf, value)


def choose_dtype(rows, sources, fill):
    own = np.result_type(*sources)
    has_gaps = any(None in row for row in rows) and own.kind != "b"
    needs_float = has_gaps if fill is None else isinstance(fill, float)
    return np.dtype("f8") if needs_float and own.kind != "f" else own


def convert_number(value, dtype, is_asked, fill):
    """The number in that dtype, or an error."""
    if value is None or value != value:
        if fill is None:
            return math.nan if dtype.kind == "f" else ValueError
        return round_to_float(fill, dtype) if dtype.kind == "f" else int(fill)
    if dtype.kind == "b":
        return value != 0
    if dtype.kind == "f":
        rounded = round_to_float(value, dtype)
        return rounded if is_asked or rounded == value else ValueError
    low, high = limits_of(dtype)
    if isinstance(value, float):
        return high if value >= high else low if value <= low else int(value)
    return value if low <= value <= high else OverflowError


def convert(rows, sources, asked, fill):
    """The dtype and the values of rows whose dtypes are `sources`."""
    dtype = choose_dtype(rows, sources, fill) if asked is None else asked
    if fill is not None and dtype.kind != "f":
        low, high = limits_of(dtype)
        if not (low <= fill <= high and fill == int(fill)):
            numbers = [x for row in rows for x in row if type(x) is int and dtype.kind != "b"]
            raise RefusedError(
                ValueError, *(OverflowError for x in numbers if not low <= x <= high)
            )
    rows = [[convert_number(x, dtype, asked is not None, fill) for x in row] for row in rows]
    if errors := {value for row in rows for value in row if isinstance(value, type)}:
        raise RefusedError(*errors)
    return dtype, rows
