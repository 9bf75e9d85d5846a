"""The examples that feed models."""

import re
import runpy
import sys

import numpy as np
from extensions import run
from support import ROOT, need

EXAMPLES = ROOT / "examples"


def test_the_loader_copies_nothing_in_the_training_loop():
    need("PIL"), need("torch")
    output = run(sys.executable, EXAMPLES / "image_loader.py")
    assert "accuracy 100%" in output
    assert "\n0 bytes copied" in output


def test_padding_does_not_change_an_embedding():
    need("onnxruntime"), need("tokenizers"), need("huggingface_hub")
    example = runpy.run_path(str(EXAMPLES / "padded_text.py"))
    texts = example["SENTENCES"]
    vectors = example["embed"](texts)
    np.testing.assert_allclose(vectors[2], example["embed"](texts[2:])[0], atol=1e-5)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2


def test_the_demo_learns_the_digits():
    need("sklearn"), need("tqdm")
    output = run(sys.executable, EXAMPLES / "stream_batches.py")
    assert float(re.search(r"accuracy +([\d.]+)%", output)[1]) >= 94


def test_the_demo_streams_a_file_in_little_memory(tmp_path):
    need("tqdm")
    np.save(tmp_path / "a.npy", np.ones((6400, 10, 10), ">i2"))
    output = run(sys.executable, EXAMPLES / "stream_batches.py", tmp_path / "a.npy")
    assert "6,400 shuffled rows" in output
    held = int(re.search(r"held +([\d,]+)", output)[1].replace(",", ""))
    assert held <= 5 * 64 * 400
