"""The operators' own tests again, on the loops that this processor wouldn't pick."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = ["test_reductions.py", "test_matmul.py", "test_network.py", "test_gather.py"]
# Those that try a loop's edges, and need no torch.
CHOSEN = "values or span or winner or nan_and or ends_of or accurate or edge or take_on or bounds"


@pytest.mark.parametrize("level", ["baseline", "avx2"])
def test_lower_levels(level):
    files = [Path(__file__).with_name(name) for name in FILES]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", CHOSEN, *files],
        env=os.environ | {"ONLOAN_ISA": level},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
