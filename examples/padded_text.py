"""Embed sentences with MiniLM in ONNX Runtime. collate pads their tokens and makes the mask.

Needs `onnxruntime`, `tokenizers` and `huggingface_hub`.
"""

import argparse
from collections.abc import Sequence

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from onloan.data import Field, collate

MODEL, MOST_TOKENS = "Xenova/all-MiniLM-L6-v2", 256
FIELDS = {
    "input_ids": Field("int64", pad=0, mask="attention_mask"),
    "token_type_ids": Field("int64", pad=0),
}
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums an instrument on stage, and the crowd sings along.",
    "Rates rose.",
]


def embed(texts: Sequence[str]) -> NDArray[np.float32]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    encodings = tokenizer.encode_batch(list(texts))
    samples = [{"input_ids": each.ids, "token_type_ids": each.type_ids} for each in encodings]
    batch = collate(samples, FIELDS, output="numpy")
    (hidden,) = session.run(None, batch)

    total = (batch["attention_mask"].astype("float32")[:, None] @ hidden)[:, 0]
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", default=SENTENCES, help="compared with the first")
    texts = parser.parse_args().texts
    vectors = embed(texts)
    for text, similarity in zip(texts, vectors @ vectors[0], strict=True):
        print(f"{similarity:6.3f}  {text!r}")


if __name__ == "__main__":
    main()
