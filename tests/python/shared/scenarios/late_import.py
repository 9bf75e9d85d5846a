"""A parent that imports onloan only by unpickling what its workers sent."""

import multiprocessing as mp
import sys


def send(connection, waits):
    import onloan as ol

    batch = ol.full(1000, 3, "uint8", place=ol.SharedPlace())
    connection.send(batch)
    if waits:
        connection.recv()
        connection.send(batch.numpy().max())
        connection.send(batch)


def start(waits):
    ours, theirs = mp.Pipe()
    worker = mp.Process(target=send, args=(theirs, waits), daemon=True)
    worker.start()
    return ours, worker


def workers_come_before_onloan():
    (from_dead, dead), (from_living, living) = start(False), start(True)
    dead.join()
    assert "onloan" not in sys.modules
    for connection in from_dead, from_living:
        batch = connection.recv()
        assert (batch.tolist(), str(batch.place)) == ([3] * 1000, "SharedPlace()")
    batch[0] = 9
    from_living.send("look")
    assert from_living.recv() == 9
    living.join()
    message = from_living.recv_bytes()
    assert len(message) < 300
    assert mp.reduction.ForkingPickler.loads(message).data_ptr() == batch.data_ptr()


if __name__ == "__main__":
    mp.set_start_method(sys.argv[2])
    globals()[sys.argv[1]]()
