"""Files at URLs, through fsspec, which also finds the credentials. Nothing is stored on the disk.

Each function takes a URL and the name to show for it, since the URL itself may hold a secret.
"""

import contextlib
import functools
import io
import re
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import unquote

from featpipe.errors import DataError, FeatpipeError, OptionError, Unreachable

BLOCK_BYTES = 8 << 20
RECEIVED_BYTES = 4 << 20  # The most that one system call takes from a socket
CONNECTIONS = 4
BLOCKS_AHEAD = 10  # A job on 16 threads takes about this many at once, and they should arrive while it computes.
PAUSES = (0.1, 0.5, 2.0, 8.0)  # The seconds before each further try
_HTTP = ("http://", "https://")
_VERSIONS = ("ETag", "etag", "blob_id", "Last-Modified", "mtime")  # What the various stores call a file's version
# A data set of Hugging Face, and its revision
_ON_THE_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?")

T = TypeVar("T")


class RemoteFile(io.BufferedIOBase):
    """It asks for ranges of bytes, so a read that breaks costs only its own range."""

    def __init__(self, url: str, shown: str, stamp: list[int], check: Callable[[], None], *, read_ahead: bool) -> None:
        """`stamp` is the file's `remote_stamp`, and `check` raises if it now has another."""
        self._pool = ThreadPoolExecutor(CONNECTIONS, "featpipe") if read_ahead else None
        self._blocks: dict[int, Future[bytes]] = {}  # By their first byte
        self._url, self._shown, self._check = url, shown, check
        self._size, self._version = stamp
        self._position = self._furthest_block = 0
        self._store, self._path = _store_of(url, shown)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, count: int | None = -1) -> bytes:
        end = self._size if count is None or count < 0 else min(self._position + count, self._size)
        parts: list[bytes | memoryview] = []
        while self._position < end:
            parts.append(self.peek()[: end - self._position] if self._pool else self._fetch(self._position, end))
            self._position += len(parts[-1])
        return b"".join(parts)

    read1 = read

    def peek(self, count: int = 0) -> memoryview:
        """The rest of the current block, without a copy."""
        if self._position >= self._size or not self._pool:
            return memoryview(b"")
        first = self._position - self._position % BLOCK_BYTES
        if first not in self._blocks or first > self._furthest_block:
            self._read_ahead(self._pool, first)
        return memoryview(self._blocks[first].result())[self._position - first :]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._blocks = {}
        super().close()

    def _read_ahead(self, pool: ThreadPoolExecutor, first: int) -> None:
        """The block before `first` is kept too, since a zip's label is read before the audio that precedes it."""
        earlier, self._furthest_block = self._blocks, first
        self._blocks = {start: block for start, block in earlier.items() if start == first - BLOCK_BYTES}
        for start in range(first, self._size, BLOCK_BYTES)[: 1 + (BLOCKS_AHEAD if first else CONNECTIONS)]:
            self._blocks[start] = earlier.get(start) or pool.submit(self._fetch, start, start + BLOCK_BYTES)

    def _fetch(self, start: int, end: int) -> bytes:
        count = min(end, self._size) - start

        def attempt() -> bytes:
            reply = _Reply()
            request = reply.request(self._store) if self._url.startswith(_HTTP) else {}
            with self._store.open(self._path, "rb", cache_type="none", size=self._size, **request) as file:
                file.seek(start)
                rest = file.read(count)
            data, reply.chunks = b"".join([*reply.chunks, rest]), []  # fsspec may keep `reply` for a while.
            if reply.etag or self._pool:  # Without an ETag, single reads are checked once, when the file is closed.
                self._check_version(reply.etag)
            if len(data) != count:
                raise OSError(f"the server gave {len(data)} of {count} bytes")
            if reply.range and not reply.range.startswith(f"bytes {start}-"):
                raise OSError(f"the server gave another range, {reply.range}")
            return data

        return _patiently(attempt, f"cannot read {self._shown} at byte {start}")

    def _check_version(self, etag: str) -> None:
        """Bytes that came with the expected ETag need no further request."""
        if etag and _as_number(etag) == self._version:
            return
        self._check()
        # The file is as it was, but a cache on the way may still hold an earlier one.
        if etag and etag.removeprefix("W/") != _info(self._url, self._shown).get("ETag", etag).removeprefix("W/"):
            raise OSError("the server gave a part of another version of it")


class _Reply:
    """Takes a range over HTTP as it arrives, so that the thread that asked for it can join the chunks.

    One thread of fsspec's receives for all connections, and bounds a job on a fast network. It would spend half of its
    time on joining them in fresh memory, and have to win the GIL back for each 256 kB that asyncio takes.
    """

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.etag = self.range = ""

    def request(self, store: Any) -> dict[str, Any]:
        """The keywords for fsspec's `open`. A server that compresses a file gives no ranges of it."""
        headers = {**store.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        return {"headers": headers, "raise_for_status": self._receive, "read_bufsize": BLOCK_BYTES}

    async def _receive(self, response: Any) -> None:
        """aiohttp calls this before fsspec sees the response. Any but a range is left to fsspec."""
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            with contextlib.suppress(AttributeError):  # TLS has no such size, and a short response no connection left.
                response.connection.transport.max_size = RECEIVED_BYTES
            self.chunks = [chunk async for chunk, _ in response.content.iter_chunks()]
            self.etag, self.range = response.headers.get("ETag", ""), response.headers.get("Content-Range", "")


def remote_stamp(url: str, shown: str) -> list[int]:
    """A file's size, and a number for its version."""
    info = _info(url, shown)
    if info.get("size") is None:
        raise DataError(f"the server of {shown} does not state its size, so a cut could not be noticed; download it")
    return [info["size"], _as_number(next(filter(None, map(info.get, _VERSIONS)), ""))]


def _as_number(version: object) -> int:
    return zlib.crc32(str(version).encode())


def remote_files(url: str, shown: str, *, recursive: bool) -> list[str] | None:
    """The URLs that a pattern matches or that a folder holds, or None if `url` is a file. HTTP has only files."""
    if url.startswith(_HTTP):
        return None
    store, path = _store_of(url, shown, pinned=False)
    if re.search(r"[*?\[]", path):
        found = _patiently(lambda: store.glob(path), f"cannot list {shown}")
    elif _info(url, shown)["type"] == "directory":
        found = _patiently(lambda: store.find(path, maxdepth=None if recursive else 1), f"cannot list {shown}")
    else:
        return None
    return list(map(store.unstrip_protocol, found))


def _info(url: str, shown: str) -> dict[str, Any]:
    store, path = _store_of(url, shown)
    if not _ON_THE_HUB.match(url):
        store.invalidate_cache()
    return _patiently(lambda: store.info(path), f"cannot read {shown}")


def _store_of(url: str, shown: str, *, pinned: bool = True) -> tuple[Any, str]:
    if "::" in url:  # fsspec would take what follows for another URL.
        raise DataError(f"cannot read {shown}: a URL may not hold ::")
    try:
        import fsspec

        if pinned and (data_set := _ON_THE_HUB.match(url)):
            store, root = _at_one_commit(data_set[1], unquote(data_set[2] or "main"))
            return store, root + url[data_set.end() :].rstrip("/")
        # A signature holds only for the exact spelling of its URL, and fsspec would undo some of the escapes.
        is_escaped = url.startswith("http") and "%" in url.partition("?")[2]
        return fsspec.url_to_fs(url, encoded=True) if is_escaped else fsspec.url_to_fs(url)
    except ImportError as error:
        raise OptionError(f'reading {shown} needs the extra: pip install ".[remote]" ({error})') from None
    except Exception as error:  # Each store's library has errors of its own.
        raise Unreachable(f"cannot read {shown}: {_reason(error)}") from None


@functools.cache
def _at_one_commit(name: str, revision: str) -> tuple[Any, str]:
    """A store, and a path below which nothing changes. Else each check would list a folder, which the Hub rations."""
    import fsspec
    from huggingface_hub import HfApi

    store = fsspec.filesystem("hf")
    return store, f"datasets/{name}@{HfApi(store.endpoint, store.token).dataset_info(name, revision=revision).sha}"


def _patiently(attempt: Callable[[], T], failure: str) -> T:
    pauses = list(PAUSES)
    while True:
        try:
            return attempt()
        except FeatpipeError:
            raise
        except Exception as raised:  # Each store's library has errors of its own.
            error = raised.__cause__ if type(raised.__cause__).__module__.startswith("aiohttp") else raised
            status = getattr(error, "status", None)
            is_final = status in (400, 401, 403, 404) or isinstance(error, FileNotFoundError | PermissionError)
            if is_final or isinstance(error, ValueError) or not pauses:
                raise Unreachable(f"{failure}: {_reason(error)}") from None
        time.sleep(pauses.pop(0))


def _reason(error: BaseException | None) -> str:
    """The first sentence of a library's message, less any word that may hold a secret. The rest is for programmers."""
    text = re.sub(r",? ?\S*(://|@|\?\S*=)\S*", "", str(error)).partition(". ")[0]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
