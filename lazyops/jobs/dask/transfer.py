"""Brings a library's file from a Dask client to a worker that lacks it.

The worker logs a request as an event, and the client answers through a queue on the scheduler.
"""

from __future__ import annotations

import hashlib
import os
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from distributed import Client, Queue

from lazyops.errors import LoadError
from lazyops.formats.atomic_file import replacing

_CHUNK_BYTES = 8 << 20
_CHUNKS_IN_FLIGHT = 2
_PATIENCE_SECONDS = 60


class _Offer:
    """A file that is held open, so that it can still be sent once it is replaced or removed."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise FileNotFoundError(path)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, "rb", closefd=False) as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()

    def pieces(self) -> Iterator[bytes | str]:
        """Chunks and then an empty one, or at any point the text of a failure."""
        offset = 0
        try:
            while chunk := os.pread(self._descriptor, _CHUNK_BYTES, offset):
                offset += len(chunk)
                yield chunk
            yield b""
        except OSError as error:
            yield f"the client cannot read it either: {error.strerror}"


_offers: weakref.WeakKeyDictionary[Client, dict[str, _Offer]] = weakref.WeakKeyDictionary()


def topic_of(client_id: str) -> str:
    return f"lazyops-{client_id}"


def serve(client: Client, paths: Iterable[str]) -> dict[str, str]:
    """Answer requests for these files, and no others. Returns their SHA-256s."""
    is_first = client not in _offers
    offers = _offers.setdefault(client, {})
    for path in paths:
        # What the client cannot read is left for the worker to report, if it lacks it too.
        with suppress(OSError):
            offers[path] = _Offer(path)

    def send(request: Mapping[str, str]) -> None:
        offer = offers.get(request["path"])
        queue = Queue(request["queue"], client=client, maxsize=_CHUNKS_IN_FLIGHT)
        with closing(queue), suppress(TimeoutError):
            for piece in offer.pieces() if offer else ["the client does not offer it"]:
                queue.put(piece, timeout=_PATIENCE_SECONDS)

    def on_request(event: tuple[float, Mapping[str, str]]) -> None:
        # This is the client's event loop, which the queue needs.
        threading.Thread(target=send, args=(event[1],), name="lazyops-send", daemon=True).start()

    if is_first:
        client.subscribe_topic(topic_of(client.id), on_request)
    return {path: offer.digest for path, offer in offers.items()}


class Fetcher:
    """The `fetch` of a worker's snapshot: from a registered path to a checked, private copy."""

    def __init__(self, worker: Any, owner: str, digests: Mapping[str, str], cache: str) -> None:
        self._address = worker.scheduler.address
        self._security = worker.security
        self._owner, self._digests, self._cache = owner, digests, cache
        self._topic = topic_of(owner)
        self._lock = threading.Lock()

    def __call__(self, path: str) -> str:
        if path not in self._digests:
            # The client had no such file either. Opening it says what is wrong.
            return path
        digest = self._digests[path]
        folder = os.path.join(self._cache, digest)
        copy = os.path.join(folder, os.path.basename(path))
        try:
            with self._lock:
                _make_private(self._cache)
                _make_private(folder)
                if not os.path.isfile(copy) or _Offer(copy).digest != digest:
                    # On a thread of its own, since the first need may arise on the event loop.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(self._download, path, copy).result()
        except OSError as error:
            raise LoadError(
                path,
                "transfer_failed",
                f"it is not on this machine, and could not be fetched from the client: {error}",
                "keep the client open and the file unchanged, or put the file at that path",
            ) from error
        return copy

    def _download(self, path: str, copy: str) -> None:
        name, received = f"{self._topic}-{uuid.uuid4().hex}", hashlib.sha256()
        with (
            Client(self._address, security=self._security, set_as_default=False) as client,
            closing(Queue(name, client=client, maxsize=_CHUNKS_IN_FLIGHT)) as queue,
            replacing(copy) as file,
        ):
            # A worker that joins late may get a plugin which has outlived its client.
            if self._owner not in client.run_on_scheduler(
                lambda dask_scheduler: list(dask_scheduler.clients)
            ):
                raise ConnectionError("it has closed")
            client.log_event(self._topic, {"path": path, "queue": name})
            while piece := _next_piece(queue):
                received.update(piece)
                file.write(piece)
            if received.hexdigest() != self._digests[path]:
                raise OSError("its SHA-256 has changed since the worker plugin was installed")


def _next_piece(queue: Any) -> bytes:
    try:
        piece = queue.get(timeout=_PATIENCE_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"it did not answer within {_PATIENCE_SECONDS} s") from None
    if isinstance(piece, str):
        raise OSError(piece)
    return bytes(piece)


def _make_private(folder: str) -> None:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"other users can write to the cache folder {folder}")
