"""Batches that a torch DataLoader's workers build on SharedPlace."""

import gc
import multiprocessing as mp
import os

import numpy as np
import torch.utils.data
from common import MIB, holds_only, main, shared, store_bytes, wait_until

import onloan as ol


def create_batch(number):
    return shared(4 * MIB, number)


def create_loader(collate, **options):
    return torch.utils.data.DataLoader(
        range(20), batch_size=None, num_workers=2, collate_fn=collate, **options
    )


def is_all_freed():
    ol.memory.empty_cache()
    return store_bytes() < MIB


def unread_batches_end_with_the_iterator():
    iterator = iter(create_loader(create_batch))
    first = next(iterator)
    wait_until(lambda: store_bytes() > 20 * MIB)
    del iterator
    assert holds_only(first, 0)
    del first
    wait_until(is_all_freed)


def fail_first(number):
    assert number, "the first batch"
    return shared(4 * MIB, number)


def iterators_that_deliver_nothing_leave_nothing():
    class Iterator(torch.utils.data.dataloader._MultiProcessingDataLoaderIter):
        pass

    for _ in range(5):
        iterator = iter(create_loader(create_batch))
        wait_until(lambda: store_bytes() > 12 * MIB)
        with np.testing.assert_raises_regex(AssertionError, "the first batch"):
            next(iter(create_loader(fail_first)))
        for _batch in Iterator(create_loader(create_batch)):
            break
        del iterator, _batch
    gc.collect()
    wait_until(is_all_freed)


def a_forked_child_cancels_nothing():
    iterator = iter(create_loader(create_batch, persistent_workers=True))
    next(iterator)
    if (child := os.fork()) == 0:
        mp.process._children.clear()
        iterator._workers.clear()
        os._exit(0)
    os.waitpid(child, 0)
    assert all(holds_only(batch, number) for number, batch in enumerate(iterator, 1))


if __name__ == "__main__":
    main(globals())
