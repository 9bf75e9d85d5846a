"""Stream shuffled, normalised batches from an array, and train on them if they are the digits."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import onloan as ol
from onloan.data import Field, batches

BATCH_SIZE, EPOCHS, LEARNING_RATE, CLASSES = 64, 30, 0.5, 10
ROWS_FOR_STATISTICS = 256


def normalising(array: NDArray[Any]) -> Field:
    start = array[:ROWS_FOR_STATISTICS].astype("float64")
    start = start[np.isfinite(start)]
    return Field(mean=start.mean(), std=start.std() or 1) if start.size else Field("float32")


def stream(path: Path) -> None:
    array = np.load(path, "r")
    field = normalising(array)
    start, written = time.perf_counter(), 0
    for batch in tqdm(batches(array, BATCH_SIZE, field, shuffle=True), "streaming", unit="batch"):
        written += batch.nbytes
    seconds = time.perf_counter() - start
    print(f"streamed  {len(array):,} shuffled rows as float32, {written / seconds / 1e9:.1f} GB/s")
    print(f"held      {ol.memory.stats().peak_allocated:,} bytes at most")


def train_on_digits() -> None:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    pixels, is_held_out = pixels.astype("uint8"), np.arange(len(labels)) % 5 == 0
    fields = {"pixels": normalising(pixels)}
    training = {"pixels": pixels[~is_held_out], "label": labels[~is_held_out]}
    loader = batches(training, BATCH_SIZE, fields, shuffle=True, seed=0)

    weight = ol.zeros((pixels.shape[1], CLASSES))
    weight.stop_gradient = False
    with tqdm(total=EPOCHS * len(loader), desc="training", unit="batch") as progress:
        for _ in range(EPOCHS):
            for batch in loader:
                ol.cross_entropy(batch["pixels"] @ weight, batch["label"]).backward()
                assert weight.grad is not None
                with ol.no_grad():
                    weight -= LEARNING_RATE * weight.grad
                weight.clear_gradient()
                progress.update()

    with ol.no_grad():
        held_out = batches(pixels[is_held_out], BATCH_SIZE, fields["pixels"])
        answers = np.concatenate([(batch @ weight).argmax(-1).numpy() for batch in held_out])
    print(f"accuracy  {np.mean(answers == labels[is_held_out]):.1%} on {len(answers)} new digits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a .npy file; by default the digits")
    path = parser.parse_args().file
    if path is None:
        return train_on_digits()
    try:
        stream(path)
    except (IndexError, OSError, TypeError, ValueError) as error:
        sys.exit(f"can't stream {path}: {error}")


if __name__ == "__main__":
    main()
