"""Interprets the kernel's PTX, which the double only imitates, so that it is run without a GPU."""

import ctypes
import operator
import re

import numpy as np
import pytest
from other_library import GPU, driver, fetch
from support import need

import onloan as ol
from onloan.data import Field, collate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

Interpreter = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)

FLOATS = ["f2", "bfloat16", "f4", "f8"]
FLOAT_ARITHMETIC = {"sub": operator.sub, "div": operator.truediv}
ARITHMETIC = {
    "mov": lambda a: a,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "mad": lambda a, b, c: a * b + c,
    "bfe": lambda a, first, count: a >> first & (1 << count) - 1,
}


def typed(bits, kind):
    """The low bits of a register, as a NumPy scalar of a PTX type."""
    size = int(kind[1:]) // 8
    return np.frombuffer(bits.to_bytes(8, "little"), f"{kind[0].replace('s', 'i')}{size}")[0]


def bits_of(scalar):
    return int.from_bytes(scalar.tobytes(), "little")


class Thread:
    def __init__(self, plan, registers):
        self.registers = registers | {"plan": plan}

    def value(self, operand):
        if operand[0].isdigit():
            return int(operand, 0)
        if operand[0] == "[":
            return sum(map(self.value, operand.strip("[]").split("+")))
        return self.registers.get(operand, 0xDEAD)

    def compute(self, name, options, kind, sources):
        if name == "setp":
            return getattr(operator, options[0])(*sources)
        if name == "testp":
            assert options == ["notanumber"]
            return bool(np.isnan(typed(sources[0], kind)))
        if name == "cvt":
            return bits_of(typed(sources[0], kind).astype(typed(0, options[-1]).dtype))
        if kind[0] == "f":
            assert options == ["rn"]
            return bits_of(FLOAT_ARITHMETIC[name](*(typed(source, kind) for source in sources)))
        return ARITHMETIC[name](*sources) % (1 << int(kind[1:]) * (2 if "wide" in options else 1))

    def execute(self, opcode, operands):
        name, *options, kind = opcode.split(".")
        size = int(kind[1:]) // 8
        if name == "ld":
            for i, register in enumerate(operands[:-1]):
                data = ctypes.string_at(self.value(operands[-1]) + i * size, size)
                value = int.from_bytes(data, "little", signed=kind[0] == "s")
                self.registers[register] = value % (1 << 64)
        elif name == "st":
            for i, register in enumerate(operands[1:]):
                data = self.value(register).to_bytes(8, "little")
                ctypes.memmove(self.value(operands[0]) + i * size, data, size)
        else:
            sources = [self.value(operand) for operand in operands[1:]]
            self.registers[operands[0]] = self.compute(name, options, kind, sources)

    def run(self, program):
        position = 0
        while True:
            opcode, *operands = program[position]
            position += 1
            if opcode[0] == "@":
                if self.value(opcode.lstrip("@!")) == ("!" in opcode):
                    continue
                opcode, *operands = operands
            if opcode == "ret":
                return
            if opcode.startswith("bra"):
                position = program.index([f"{operands[0]}:"])
            elif opcode[-1] != ":":
                self.execute(opcode, operands)


def parse(text):
    body = text.split("{", 1)[1]
    statements = [re.findall(r"[^\s,{}]+", line) for line in re.split(r";|(?<=:)", body)]
    return [words for words in statements if words and words[0] != ".reg"]


@pytest.fixture(autouse=True)
def texts():
    """Runs each kernel's text on two blocks of three threads, and lists the texts."""
    seen, errors = [], []

    @Interpreter
    def interpret(text, plan, size):
        seen.append(text.decode())
        try:
            assert f"plan[{size}]" in seen[-1]
            for block, thread in np.ndindex(2, 3):
                place = {"%ctaid.x": block, "%nctaid.x": 2, "%tid.x": thread, "%ntid.x": 3}
                Thread(plan, place).run(parse(seen[-1]))
        except Exception as error:
            errors.append(error)

    need("ml_dtypes")
    driver.double_interpret(interpret)
    yield seen
    driver.double_interpret(None)
    assert seen and not errors


VIEWS = [
    lambda x: x.transpose((2, 0, 1)),
    lambda x: x[:, ::-1],
    lambda x: x[1:, :, 1:],
    lambda x: x[:, ::2, :4],
]


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16"])
@pytest.mark.parametrize("view", VIEWS)
def test_layouts(random, dtype, view):
    values = np.frombuffer(random.bytes(np.dtype(dtype).itemsize * 72), dtype).reshape(3, 3, 8)
    source, target = ol.to_variable(values, place=GPU), ol.zeros(values.shape, dtype, place=GPU)
    view(target).copy_(view(source).clone())
    expected = np.zeros_like(values)
    view(expected)[...] = view(values)
    assert fetch(target).tobytes() == expected.tobytes()


def hard_values(random, name, count):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    values = np.frombuffer(random.bytes(count * np.dtype(name).itemsize), name).copy()
    if name in FLOATS:
        values[:9] = [*ties, np.inf, -np.inf, np.nan, -0.0, 1e-40]
    return values


def assert_same(variable, expected):
    np.testing.assert_array_equal(fetch(variable).astype("f8"), expected.astype("f8"))


@pytest.mark.parametrize("name", ["i1", "i2", "u1", "u2", *FLOATS])
def test_conversions(texts, random, name):
    values = hard_values(random, name, 35)
    source = ol.to_variable(values, place=GPU)
    for wanted in ["f4"] if name == "f8" else FLOATS:
        for view in slice(None), slice(1, None), slice(None, None, -2):
            assert_same(source[view].astype(wanted), values[view].astype("f4").astype(wanted))
    assert any("ld.v" in text for text in texts) and any("st.v" in text for text in texts)


@pytest.mark.parametrize("order", ["C", "K"])
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("u1", "f2"),
        ("i1", "bfloat16"),
        ("u1", "f4"),
        ("f2", "f4"),
        ("f4", "f4"),
        ("i2", "f8"),
        ("f8", "f8"),
    ],
)
def test_normalisation(texts, random, name, wanted, order):
    samples = hard_values(random, name, 48).reshape(2, 2, 4, 3)
    arithmetic = "f8" if wanted == "f8" else "f4"
    for shape in (3,), (2, 4, 3):
        mean, std = random.uniform(1, 99, (2, *shape)).astype(wanted).astype(arithmetic)
        field = Field(wanted, axes=(2, 0, 1), order=order, mean=mean, std=std)
        expected = ((samples.astype(arithmetic) - mean) / std).astype(wanted)
        assert_same(collate(list(samples), field, place=GPU), expected.transpose(0, 3, 1, 2))
    assert all("div.rn" in text for text in texts)
