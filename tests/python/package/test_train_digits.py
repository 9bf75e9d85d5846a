"""The training example."""

import importlib
import re

import numpy as np
import pytest
from support import ROOT, need


@pytest.fixture
def example(monkeypatch):
    need("sklearn")
    need("tqdm")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("train_digits")


def test_it_learns_and_reports_its_traffic(example, capsys):
    example.main([])
    output, progress = capsys.readouterr()
    assert f"{example.EPOCHS}/{example.EPOCHS}" in progress
    assert float(re.search(r"accuracy +([\d.]+)%", output)[1]) >= 95
    traffic = re.findall(r"([\d,]+) bytes borrowed +([\d,]+) bytes copied", output)
    inference, training = ([int(number.replace(",", "")) for number in row] for row in traffic)
    image, label, samples = 64 * 4, 8, 1437 * example.EPOCHS
    assert inference == [360 * image, 0]
    assert training[0] == samples * (image + label)
    assert samples * image <= training[1] <= training[0]


def test_its_losses_match_torchs_from_the_same_start(example):
    torch = need("torch")
    random = np.random.default_rng(1)
    digits, _ = example.load_split(random)
    weights = example.initial_weights(random)
    ours, _ = example.train(example.Model(weights), digits, np.random.default_rng(2), epochs=3)

    w1, b1, w2, b2 = parameters = [torch.tensor(w, requires_grad=True) for w in weights]
    theirs, random = [], np.random.default_rng(2)
    for _ in range(3):
        for images, labels in example.batches(digits, random):
            logits = torch.relu(torch.tensor(images) @ w1 + b1) @ w2 + b2
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
            for weight, gradient in zip(
                parameters, torch.autograd.grad(loss, parameters), strict=True
            ):
                weight.data -= example.LEARNING_RATE * gradient
            theirs.append(loss.item())
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 4
