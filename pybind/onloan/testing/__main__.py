"""Test and compare libraries that have malloc's interface."""

import argparse
import math
import sys
from collections.abc import Callable

from ._check import InputError, check
from ._replay import replay


def _positive(kind: Callable[[str], float], bound: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < bound:
            below = "" if bound == math.inf else f" and below {bound}"
            raise argparse.ArgumentTypeError(f"must be above 0{below}, not {text}")
        return value

    return number


def _capacity(text: str) -> int:
    if not text.isdecimal() or not 1024 <= int(text) < 2**48:
        raise argparse.ArgumentTypeError(f"must be a number of bytes from 1024 to 2^48, not {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m onloan.testing", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("check", help="run the conformance kit on a library").add_argument
    add("library", metavar="LIBRARY", help="a path, or a name that the dynamic loader finds")
    add("--prefix", default="", help="what its functions' names start with, such as mi_")
    add("--seed", type=_positive(int, 2**64), default=0, help="of the random requests (default 1)")
    add(
        "--deadline",
        type=_positive(float),
        default=0,
        metavar="SECONDS",
        help="after which a call has hung (default 30)",
    )
    add("--only", action="append", default=[], metavar="CHECK", help="may be given several times")
    add(
        "--capacity",
        type=_capacity,
        default=0,
        metavar="BYTES",
        help="of a bounded heap (default: found by probing)",
    )
    add(
        "--min-alignment",
        type=int,
        choices=[2**bits for bits in range(13)],
        default=0,
        metavar="BYTES",
        help="of every block (default: that of any object that fits in it)",
    )
    add("--single-threaded", action="store_true", help="for a library with no locks")
    add("--preload", action="store_true", help="load it in place of the C library's malloc")

    add = commands.add_parser("replay", help="time a trace on the pool and libraries").add_argument
    add("trace", metavar="TRACE", help="a file from memory.record().save()")
    add("libraries", nargs="*", metavar="LIBRARY[:PREFIX]", help="to compare with the pool")
    add("--prefix", default="", help="for the libraries that name none")
    add("--rounds", type=_positive(int), default=5, help="to take the median of (default 5)")
    return parser


def _split(library: str, default: str) -> tuple[str, str]:
    path, colon, prefix = library.rpartition(":")
    return (path, prefix) if colon and f"_{prefix}".isidentifier() else (library, default)


def main() -> int:
    given = _parser().parse_args()
    try:
        if given.command == "check":
            check(given)
        replay(given.trace, [_split(name, given.prefix) for name in given.libraries], given.rounds)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
