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
            check(given.library, given.prefix, given.seed, given.deadline, given.only)
        replay(given.trace, [_split(name, given.prefix) for name in given.libraries], given.rounds)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
