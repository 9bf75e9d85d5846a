"""Interprets the kernel's PTX, which the double only imitates, so that it is run without a GPU."""

import ctypes
import operator
import re
import struct

import numpy as np
import pytest
from other_library import GPU, driver
from support import address, need, random_layout

import onloan as ol

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPE_NUMBERS = {"i1": 1, "i2": 2, "u1": 5, "u2": 6, "f2": 9, "f4": 10, "f8": 11, "bfloat16": 14}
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


class Thread:
    def __init__(self, plan, registers):
        self.registers = registers | {"plan": ctypes.addressof(plan)}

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
            result = typed(sources[0], kind).astype(typed(0, options[-1]).dtype)
            return int.from_bytes(result.tobytes(), "little")
        return ARITHMETIC[name](*sources) % (1 << int(kind[1:]) * (2 if "wide" in options else 1))

    def execute(self, opcode, operands):
        name, *options, kind = opcode.split(".")
        size = int(kind[1:]) // 8
        if name == "ld":
            for i, register in enumerate(operands[:-1]):
                data = ctypes.string_at(self.value(operands[-1]) + i * size, size)
                self.registers[register] = int.from_bytes(data, "little")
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


@pytest.fixture(scope="module")
def program():
    ol.empty((2, 3), place=GPU).T.contiguous()
    driver.double_program.restype = ctypes.c_char_p
    body = driver.double_program().decode().split("{", 1)[1]
    statements = [re.findall(r"[^\s,{}]+", line) for line in re.split(r";|(?<=:)", body)]
    return [words for words in statements if words and words[0] != ".reg"]


def launch(program, target, source, numbers):
    """On two blocks of three threads, with the fields of ol_kernel_plan."""
    sizes = target.size, target.ndim, target.itemsize, source.itemsize
    plan = struct.pack("QQqi4B", address(target), address(source), *sizes, *numbers)
    for axis in zip(target.shape, target.strides, source.strides, strict=True):
        plan += struct.pack("3q", *axis)
    plan = ctypes.create_string_buffer(plan)
    for block, thread in np.ndindex(2, 3):
        place = {"%ctaid.x": block, "%nctaid.x": 2, "%tid.x": thread, "%ntid.x": 3}
        Thread(plan, place).run(program)


@pytest.mark.parametrize("unit", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("shape", [(1,), (13,), (3, 2, 5)])
def test_layouts(program, random, unit, shape):
    values = np.frombuffer(random.bytes(unit * np.prod(shape)), f"V{unit}").reshape(shape)
    source, target = random_layout(random, values), random_layout(random, np.zeros_like(values))
    launch(program, target, source, (0, 0))
    assert target.tobytes() == values.tobytes()
    target[...] = bytes(unit)
    assert not any(target.base.tobytes())


@pytest.mark.parametrize("name", DTYPE_NUMBERS)
def test_conversions(program, random, name):
    need("ml_dtypes")
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    source = np.frombuffer(random.bytes(64 * np.dtype(name).itemsize), name).copy()
    if name[0] not in "iu":
        source[:9] = [*ties, np.inf, -np.inf, np.nan, -0.0, 1e-40]
    for wanted in ["f4"] if name == "f8" else ["f2", "bfloat16", "f4", "f8"]:
        target = np.zeros(source.size, wanted)
        launch(program, target, source, (DTYPE_NUMBERS[wanted], DTYPE_NUMBERS[name]))
        expected = source.astype("f4").astype(wanted)
        np.testing.assert_array_equal(target.astype("f8"), expected.astype("f8"))
