"""`python -m onloan run`: the command line."""

import argparse
import re
import sys

from ._run import run

USAGE = "%(prog)s [--limit SIZE] [--record FILE] [--debug] (SCRIPT | -m MODULE) [ARGUMENTS]"


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(iB|B)?|B)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 512MiB or 1.5GB")
    number, prefix, unit = match.groups("")
    base = 1000 if unit.upper() == "B" else 1024
    return int(float(number) * base ** " KMGT".index(prefix.upper() or " "))


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """onloan's own words, and the program's, which argparse would not leave alone."""
    index = 1
    while index < len(words) and words[index].startswith("-"):
        if words[index] == "--":
            return words[:index], words[index + 1 :]
        if words[index].startswith("-m"):
            return words[:index], ["-m", *filter(None, [words[index][2:]]), *words[index + 1 :]]
        index += 2 if words[index] in ("--limit", "--record") else 1
    return words[:index], words[index:]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m onloan")
    about = "Run an unchanged program with NumPy's arrays and torch's tensors on onloan."
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "run", usage=USAGE, help=about, description=about, allow_abbrev=False
    )
    command.add_argument("--limit", type=size, metavar="SIZE", help="cap their bytes, as in 4GiB")
    command.add_argument(
        "--record", metavar="FILE", help="write a trace, and list the lines that held the most"
    )
    command.add_argument("--debug", action="store_true", help="fail on memory errors")
    own, program = split(sys.argv[1:])
    options = parser.parse_args(own)
    if program in ([], ["-m"]):
        command.error("name a script, or a module after -m")
    run(program, options.limit, options.record, options.debug)


if __name__ == "__main__":
    main()
