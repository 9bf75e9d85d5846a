"""How a process gets the descriptor of a store that it didn't inherit.

It opens the store through /proc/PID/fd. A process that isn't dumpable, as after setuid, can't be
looked into, so once it sends a handle it passes descriptors over a Unix socket, to whoever is the
same user and knows the store's id.
"""

import os
import socket
import struct
import threading
from contextlib import suppress
from glob import iglob

_ID = struct.Struct("Q")
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_listeners: list[socket.socket] = []  # one, unless two threads raced to start it


def _peer_of(connection: socket.socket) -> tuple[int, ...]:
    return _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )


def _answer(connection: socket.socket) -> None:
    if _peer_of(connection)[1] not in (0, os.geteuid()):
        return
    connection.settimeout(30)
    if (descriptor := _find(_ID.unpack(connection.recv(_ID.size))[0], "self")) is not None:
        with open(descriptor, "rb", buffering=0):
            socket.send_fds(connection, [b"."], [descriptor])


def _serve(listener: socket.socket) -> None:
    # If it can't accept, closing the listener gives the waiting processes an error.
    with suppress(OSError), listener:
        while True:
            with listener.accept()[0] as connection, suppress(OSError, struct.error):
                _answer(connection)
    _listeners.remove(listener)


def _close_in_child() -> None:
    while _listeners:
        _listeners.pop().close()


os.register_at_fork(after_in_child=_close_in_child)


def server_address() -> bytes | None:
    """None during exit, when no thread can start. A handle is still good within the family."""
    with suppress(OSError, RuntimeError, IndexError):
        if not _listeners:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.settimeout(None)
            listener.bind("")  # the kernel picks an address, and leaves no file behind
            listener.listen()
            threading.Thread(None, _serve, "onloan-stores", (listener,), daemon=True).start()
            _listeners.append(listener)
        return bytes(_listeners[0].getsockname())
    return None


def _ask(store: int, sender: int, address: bytes) -> int | None:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        if _peer_of(connection)[0] == sender:  # or else it has ended, and the address was reused
            connection.send(_ID.pack(store))
            return next(iter(socket.recv_fds(connection, 1, 1)[1]), None)
    return None


def search(processes: str, *, store: str = "", founder: str = "") -> tuple[int, int] | None:
    """The id and a new descriptor of a store that one of those processes has open."""
    for path in iglob(f"/proc/{processes}/fd/*"):
        with suppress(OSError):
            name = os.readlink(path)
            if name.startswith(f"/memfd:onloan-{store}") and name.endswith(f"{founder} (deleted)"):
                descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
                if os.readlink(f"/proc/self/fd/{descriptor}") == name:  # the number may be reused
                    return int(name.split("-")[1], 16), descriptor
                os.close(descriptor)
    return None


def _find(store: int, processes: str) -> int | None:
    found = search(processes, store=f"{store:016x}")
    return found[1] if found else None


def open_store(store: int, sender: int, address: bytes | None) -> int:
    """A new descriptor of the store, from the sender or from any process that has it."""
    descriptor = _ask(store, sender, address) if address else _find(store, str(sender))
    if descriptor is None:
        descriptor = _find(store, "[0-9]*")
    if descriptor is None:
        raise RuntimeError(
            f"can't open the shared memory of process {sender}: its whole family has ended, or is "
            "not dumpable, or runs as another user or on another machine. Send v.to(CPUPlace()) "
            "instead"
        )
    return descriptor
