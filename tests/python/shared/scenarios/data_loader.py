"""Batches that a torch DataLoader's workers build on SharedPlace."""

import multiprocessing as mp
import os

import torch.utils.data
from common import MIB, holds_only, main, shared, store_bytes, wait_until

import onloan as ol


class Collate:
    def __init__(self, side_queue=None):
        self.side_queue = side_queue

    def __call__(self, number):
        if self.side_queue:
            self.side_queue.put(shared(100, number))
        return shared(4 * MIB, number)


def create_loader(collate, **options):
    return torch.utils.data.DataLoader(
        range(20), batch_size=None, num_workers=2, collate_fn=collate, **options
    )


def is_all_freed():
    ol.memory.empty_cache()
    return store_bytes() < MIB


def unread_batches_end_with_the_iterator():
    side_queue = mp.Queue()
    iterator = iter(create_loader(Collate(side_queue)))
    first = next(iterator)
    wait_until(lambda: store_bytes() > 20 * MIB)
    del iterator
    assert holds_only(first, 0)
    del first
    wait_until(is_all_freed)
    assert {side_queue.get().numpy()[0] for _ in range(5)} == {0, 1, 2, 3, 4}


def batches_outlive_killed_workers_while_the_iterator_lives():
    iterator = iter(create_loader(Collate()))
    next(iterator)
    queue, workers = iterator._data_queue, iterator._workers
    torch.utils.data._utils.signal_handling._remove_worker_pids(id(iterator))
    iterator._worker_pids_set = False
    wait_until(lambda: not queue.empty())
    for worker in workers:
        worker.kill()
        worker.join()
    ol.memory.empty_cache()
    number, batch = queue.get()
    assert holds_only(batch, number)


def a_forked_child_cancels_nothing():
    iterator = iter(create_loader(Collate(), persistent_workers=True))
    next(iterator)
    if (child := os.fork()) == 0:
        mp.process._children.clear()
        iterator._workers.clear()
        os._exit(0)
    os.waitpid(child, 0)
    assert all(holds_only(batch, number) for number, batch in enumerate(iterator, 1))


if __name__ == "__main__":
    main(globals())
