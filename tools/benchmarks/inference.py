"""examples/minilm.py beside transformers on torch, and beside ONNX Runtime."""

import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import Result, Row, close_values

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
COLD_ROUNDS = 3

# Each prints one embedding, from the files in the folder that it is given.
OURS = """
from minilm import MiniLM
vector = MiniLM(folder).embed([text])[0]
"""
TORCH = """
import torch
from transformers import AutoModel, AutoTokenizer
with torch.inference_mode():
    tokens = AutoTokenizer.from_pretrained(folder)([text], return_tensors="pt")
    mean = AutoModel.from_pretrained(folder)(**tokens).last_hidden_state[0].mean(0)
    vector = mean / mean.norm()
"""
ONNX = """
import numpy as np, onnxruntime
from tokenizers import Tokenizer
tokenizer = Tokenizer.from_file(folder + "/tokenizer.json")
tokenizer.no_padding()
ids = np.array([tokenizer.encode(text).ids])
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
mean = onnxruntime.InferenceSession(exported).run(None, inputs)[0][0].mean(0)
vector = mean / np.linalg.norm(mean)
"""
REPORT = """
print(*vector.tolist(), flush=True)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def start_cold(program: str, folder: str, exported: str) -> tuple[float, float, list[float]]:
    """Seconds from the start of a process to its first embedding, peak bytes, and the embedding."""
    given = f"folder, exported, text = {folder!r}, {exported!r}, 'A man is playing a guitar.'"
    path = os.pathsep.join([str(EXAMPLES), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = [sys.executable, "-c", given + program + REPORT]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        vector = process.stdout.readline()
        seconds = time.perf_counter() - start
        return seconds, 1024 * float(process.stdout.readline()), list(map(float, vector.split()))


def cold_rows(folder: str, exported: str) -> Iterator[Result]:
    programs = {"onloan": OURS, "torch": TORCH, "onnxruntime": ONNX}
    turns = [
        {name: start_cold(program, folder, exported) for name, program in programs.items()}
        for _ in range(COLD_ROUNDS)
    ]
    for _, _, vector in turns[0].values():
        close_values(turns[0]["onloan"][2], vector)
    seconds = {name: statistics.median(turn[name][0] for turn in turns) for name in programs}
    peaks = {name: statistics.median(turn[name][1] for turn in turns) for name in programs}
    for title, figures, target, unit in [
        ("MiniLM, cold: start to first embedding", seconds, 5, "s"),
        ("MiniLM, cold: peak resident memory", peaks, 3, "B"),
    ]:
        ours = figures.pop("onloan")
        yield Result(title, ours, figures, {"torch": target}, unit, turns=COLD_ROUNDS)


def warm_rows(example: dict[str, Any], folder: str, exported: str) -> Iterator[Row]:
    import onnxruntime
    import torch
    from transformers import AutoModel

    reference = AutoModel.from_pretrained(folder)
    options = onnxruntime.SessionOptions()
    # Its idle threads would otherwise spin through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported, options)

    def pool(hidden: Any, mask: Any) -> Any:
        total = (mask.astype("f4")[:, None] @ hidden)[:, 0]
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def with_torch(ids: Any, mask: Any) -> Any:
        with torch.inference_mode():
            output = reference(torch.from_numpy(ids), torch.from_numpy(mask))
        return pool(output.last_hidden_state.numpy(), mask)

    def with_onnx(ids: Any, mask: Any) -> Any:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return pool(session.run(None, inputs)[0], mask)

    names = {"model": example["MiniLM"](folder), "with_torch": with_torch, "with_onnx": with_onnx}
    peers = {"torch": "with_torch(ids, mask)", "onnxruntime": "with_onnx(ids, mask)"}
    for shape, targets in {(1, 16): {"torch": 1.5}, (4, 48): {}, (32, 128): {"torch": 0.9}}.items():
        ids = np.random.default_rng(0).integers(1000, 30_000, shape)
        given = names | {"ids": ids, "mask": np.ones_like(ids)}
        title = f"MiniLM, warm: {shape[0]}x{shape[1]} tokens"
        yield Row(title, "model.embed_tokens(ids, mask)", peers, given, targets, close_values)


def rows() -> Iterator[Row | Result]:
    from huggingface_hub import hf_hub_download, snapshot_download

    example = runpy.run_path(str(EXAMPLES / "minilm.py"))
    patterns = ["*.json", "vocab.txt", "model.safetensors"]
    folder = snapshot_download(example["DEFAULT_MODEL"], allow_patterns=patterns)
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    yield from warm_rows(example, folder, exported)
    yield from cold_rows(folder, exported)
