"""Whole programs on published architectures, with random weights, for programs.py.

`python _programs.py TITLE ALLOCATOR` sets one up, and then runs a step for each line of its input.
"""

import ctypes
import hashlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf

Step = Callable[[], Any]
RESNET_18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
SMALL = {"hidden_size": 384, "intermediate_size": 1536}


def images(count: int, side: int = 224) -> Any:
    return torch.randn(count, 3, side, side)


def tokens(*shape: int) -> Any:
    return torch.randint(1000, 30_000, shape)


def inference(model: Any, *batches: Any) -> Step:
    model.eval()
    return torch.inference_mode()(lambda: [model(batch)[0] for batch in batches][-1])  # type: ignore[no-any-return]


def generation(model: Any, prompt: Any, count: int, **options: Any) -> Step:
    model.eval()
    return lambda: model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)


def training(model: Any, optimizer: Any, next_batch: Callable[[], Any]) -> Step:
    def step() -> Any:
        inputs, labels = next_batch()
        optimizer.zero_grad()
        loss = model(inputs, labels=labels).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train_resnet(next_batch: Callable[[], Any]) -> Step:
    model = hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET_18, num_labels=1000))
    return training(model, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), next_batch)


def train_resnet_on_one_batch() -> Step:
    batch = images(8), torch.arange(8)
    return train_resnet(lambda: batch)


class Crops:
    def __init__(self) -> None:
        self.picture = torch.randint(256, (3, 512, 512), dtype=torch.uint8)

    def __len__(self) -> int:
        return 10**5

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.picture[:, index % 400 :, :][:, :64, :64] / 255 - 0.5, index % 1000


def train_resnet_from_workers() -> Step:
    return train_resnet(iter(torch.utils.data.DataLoader(Crops(), 64, num_workers=2)).__next__)


def train_text(model: Any, inputs: Any, labels: Any) -> Step:
    return training(model, torch.optim.AdamW(model.parameters(), 1e-5), lambda: (inputs, labels))


PROGRAMS: dict[str, Callable[[], Step]] = {
    "ResNet-50, batch 1": lambda: inference(hf.ResNetModel(hf.ResNetConfig()), images(1)),
    "MobileNetV2, batch 16": lambda: inference(
        hf.MobileNetV2Model(hf.MobileNetV2Config()), images(16)
    ),
    "ViT-S/16, batch 4": lambda: inference(
        hf.ViTModel(hf.ViTConfig(**SMALL, num_attention_heads=6)), images(4)
    ),
    "BERT-base, varying shapes": lambda: inference(
        hf.BertModel(hf.BertConfig()), tokens(1, 17), tokens(4, 53), tokens(1, 128)
    ),
    "GPT-2, generating 8 tokens": lambda: generation(
        hf.GPT2LMHeadModel(hf.GPT2Config()), tokens(1, 32), 8, pad_token_id=0
    ),
    "Whisper-tiny, 30 s to 8 tokens": lambda: generation(
        hf.WhisperForConditionalGeneration(hf.WhisperConfig()), torch.randn(1, 80, 3000), 8
    ),
    "wav2vec 2.0, varying lengths": lambda: inference(
        hf.Wav2Vec2Model(hf.Wav2Vec2Config()), torch.randn(1, 12_000), torch.randn(1, 35_000)
    ),
    "training ResNet-18, batch 8": train_resnet_on_one_batch,
    "the same on 64 small crops from 2 workers": train_resnet_from_workers,
    "training MiniLM-L6, batch 8 of 128": lambda: train_text(
        hf.BertForSequenceClassification(hf.BertConfig(**SMALL, num_hidden_layers=6)),
        tokens(8, 128),
        torch.arange(8) % 2,
    ),
}


def kibibytes(path: str, *fields: str) -> int:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return sum(int(words[1]) for words in lines if words and words[0][:-1] in fields)


def peak_resident_bytes() -> int:
    """This process's peak, and what its workers hold now beside the pages of files."""
    workers = Path(f"/proc/self/task/{os.getpid()}/children")
    theirs = (
        kibibytes(f"/proc/{worker}/smaps_rollup", "Pss_Anon", "Pss_Shmem")
        for worker in workers.read_text().split()
    )
    return 1024 * (kibibytes("/proc/self/status", "VmHWM") + sum(theirs))


def check_preloaded() -> None:
    """Not every build of an allocator takes over the standard names."""
    if library := os.environ.get("LD_PRELOAD"):
        serving, wanted, standard = (
            ctypes.cast(ctypes.CDLL(name).posix_memalign, ctypes.c_void_p).value
            for name in (None, library, "libc.so.6")
        )
        assert serving == wanted != standard, f"{library} doesn't serve"


def main(title: str, allocator: str) -> None:
    check_preloaded()
    if allocator == "onloan":
        from onloan import memory

        memory.torch_allocator()
    hf.logging.set_verbosity_error()
    torch.manual_seed(0)
    step = PROGRAMS[title]()
    print("ready", flush=True)
    for _ in sys.stdin:
        faults, start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, time.perf_counter()
        result = step()
        seconds = time.perf_counter() - start
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        digest = hashlib.sha1(result.contiguous().numpy()).hexdigest()
        del result
        print(json.dumps([seconds, faults, peak_resident_bytes(), digest]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
