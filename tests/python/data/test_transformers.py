"""The batches of transformers' collators, on a real tokenizer's output."""

import copy

import numpy as np
import pytest
from support import need

from onloan.data import Field, collate, gather

pytestmark = pytest.mark.slow
TEXTS = ["A man is playing a guitar.", "", "Naïve café owners in 東京 sell crêpes, twice.", "Yes"]


@pytest.fixture(scope="module")
def transformers():
    return need("transformers")


@pytest.fixture(scope="module")
def loaded(transformers):
    return transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(params=["right", "left"])
def tokenizer(loaded, request):
    loaded.padding_side = request.param
    return loaded


def check(collator, samples, fields):
    """From the samples themselves, and from a data set of them."""
    wanted = collator(copy.deepcopy(samples))
    dataset = need("datasets").Dataset.from_list([dict(sample) for sample in samples])
    rows = range(len(samples))
    for ours in (
        collate(samples, fields, output="torch"),
        gather(dataset, rows, fields, output="torch"),
    ):
        assert set(ours) == set(wanted)
        for key, value in wanted.items():
            need("torch").testing.assert_close(ours[key], value, rtol=0, atol=0)


def fields_for(tokenizer, multiple):
    options = {"side": tokenizer.padding_side, "multiple": multiple or 1}
    return {
        "input_ids": Field("int64", pad=tokenizer.pad_token_id, **options),
        "token_type_ids": Field("int64", pad=tokenizer.pad_token_type_id, **options),
        "attention_mask": Field("int64", pad=0, **options),
        "labels": Field("int64", pad=-100, optional=True, **options),
    }


@pytest.mark.parametrize("multiple", [None, 8])
def test_padding(transformers, tokenizer, multiple):
    collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple)
    check(collator, [tokenizer(text) for text in TEXTS], fields_for(tokenizer, multiple))


@pytest.mark.parametrize("multiple", [None, 8])
@pytest.mark.parametrize("task", ["TokenClassification", "Seq2Seq"])
def test_labels(transformers, tokenizer, multiple, task):
    collator = getattr(transformers, f"DataCollatorFor{task}")(
        tokenizer, pad_to_multiple_of=multiple
    )
    samples = [dict(tokenizer(text)) for text in TEXTS]
    for sample, text in zip(samples, TEXTS[::-1] if task == "Seq2Seq" else TEXTS, strict=True):
        sample["labels"] = [token % 7 for token in tokenizer(text)["input_ids"]]
    check(collator, samples, fields_for(tokenizer, multiple))


def test_flattening(transformers, loaded):
    samples = [{"input_ids": loaded(text)["input_ids"]} for text in TEXTS]
    wanted = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(samples)
    ours = collate(samples, {"input_ids": Field("int64", offsets="starts")}, output="numpy")
    ids, starts = ours["input_ids"], ours["starts"]
    assert [ids.tolist()] == wanted["input_ids"].tolist()
    assert starts.tolist() == wanted["cu_seq_lens_q"].tolist()
    positions = np.arange(len(ids)) - starts[:-1].repeat(np.diff(starts))
    assert [positions.tolist()] == wanted["position_ids"].tolist()
