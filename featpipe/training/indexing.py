"""Makes an index: goes through a corpus once, and finds each utterance's length from its header."""

import math
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.errors import DataError, OptionError, Unreachable, shown, without_secrets
from featpipe.execution.program import key_hashes
from featpipe.io import limits
from featpipe.io.audio.loader import AudioLoader
from featpipe.io.audio.segments import is_seekable
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.corpora.source import Source
from featpipe.io.formats.segments import BadSegment
from featpipe.io.listing import Listing
from featpipe.io.recipes.parsing import parse
from featpipe.jobs.outcomes import FRAME_SECONDS, Outcomes
from featpipe.jobs.progress import progress_bar
from featpipe.training.index import UNUSABLE, IndexWriter, Record
from featpipe.training.inputs import Inputs

TAR_BLOCK_BYTES = 4 << 20  # The stretch of a tar that one request fetches
_AT_ONCE, _BYTES_AT_ONCE = 512, 16 << 20


class _Measured(NamedTuple):
    """The records and the columns of one listing."""

    records: list[Record]
    blocks: list[Hashable]  # Equal for neighbours that are read together, and None for one that is read alone
    columns: dict[str, NDArray[Any]]
    withheld: set[str]  # The fields that are left out, for they may hold credentials


def write_index(inputs: Inputs, write: Callable[[bytes], object], name: str, *, progress: bool) -> None:
    """`name` is the file that it will be."""
    stamps, writer = inputs.stamps(inputs.watched(), name), IndexWriter(write)
    parts: list[dict[str, NDArray[Any]]] = []
    fields, withheld, missed = set[str](), set[str](), set[str]()
    previous, count = None, 0
    is_relative = has_contents = False
    with inputs.open(missed=missed) as source, progress_bar(progress, source.estimate) as advance:
        for listing, (records, blocks, columns, secret_fields) in _measured_listings(inputs, source):
            limits.check_key_count(count := count + len(records), inputs.shown)
            writer.add(records)
            pairs = zip([previous, *blocks], blocks, strict=False)
            parts.append({**columns, "blocks": np.array([own is None or own != before for before, own in pairs])})
            previous = blocks[-1]
            fields.update(*(record.fields for record in records))
            withheld |= secret_fields
            is_relative = is_relative or any(file[:1] not in ("/", "") and "://" not in file for file in listing.files)
            has_contents = has_contents or listing.contents is not None
            stamps |= {inputs.stored(container.name): container.stamp[:2] for container in listing.containers}
            outcomes = Outcomes.planned(listing.keys, columns["sizes"], columns["sizes"])
            outcomes.seconds[:] = columns["sizes"].clip(0) / columns["rates"]
            advance(outcomes)
    if not parts:
        raise DataError(f"{inputs.shown} has no utterances")
    whole = {column: np.concatenate([part.pop(column) for part in parts]) for column in list(parts[0])}
    whole["blocks"] = whole["blocks"].cumsum(dtype=np.uint32) - 1
    # A recording with one span is decoded as any other file is.
    is_cut = whole.pop("is_cut")
    whole["nbytes"][is_cut & (np.bincount(whole["blocks"]) == 1)[whole["blocks"]]] = 0
    whole["sizes"][_repeats(whole["hashes"])] = UNUSABLE
    unreached = np.flatnonzero(whole.pop("is_unreached"))
    facts = {
        "settings": inputs.settings,
        "files": inputs.files_digest,
        "stamps": stamps,
        "fields": sorted(fields - withheld),
        "withheld": sorted(withheld),
        "has_listed_secrets": inputs.has_listed_secrets,
        "unreached": unreached[:1].tolist(),  # The first row whose bytes could not be had, if there is one
        "missed": sorted(map(inputs.stored, missed)) if len(unreached) else [],
        "folder": os.getcwd() if is_relative else None,
        "holds_blocks": has_contents or bool(whole["nbytes"][is_cut].any()),  # A tar on a disk is read in place.
    }
    writer.finish(whole, facts)


def _measured_listings(inputs: Inputs, source: Source) -> Iterator[tuple[Listing, _Measured]]:
    """In order. Threads measure them side by side, since each header may be a wait for the disk."""
    waiting: deque[tuple[Listing, Future[_Measured]]] = deque()
    pool = ThreadPoolExecutor(inputs.reading.threads, "featpipe")
    try:
        while (listing := source.take(_AT_ONCE, _BYTES_AT_ONCE)) or waiting:
            if listing:
                waiting.append((listing, pool.submit(_measured, inputs, listing)))
            if not listing or len(waiting) > inputs.reading.threads:
                oldest, future = waiting.popleft()
                yield oldest, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _measured(inputs: Inputs, listing: Listing) -> _Measured:
    count, is_audio = len(listing), inputs.reading.kind == "audio"
    measures = np.zeros((count, 3), np.int64)
    if is_audio and not inputs.reading.raw:  # All channels have one length, so the job's choice does not matter.
        measures = AudioLoader(get_backend("cpu"), max_samples=1, options=AudioOptions(downmix=True)).measure(listing)
    absent: list[Any] = [None] * count
    spans, groups = (absent if x is None else x.tolist() for x in (listing.segments, listing.groups))
    offsets, lengths, speakers = listing.offsets.tolist(), listing.lengths.tolist(), listing.speakers or absent
    unnamed = listing.fields.keys() - inputs.reading.named_fields
    withheld = {name for name in unnamed if any(map(_may_be_secret, listing.fields[name]))}
    fields = {name: column for name, column in listing.fields.items() if name not in withheld}
    records, blocks, numbers = [], [], []
    for row, (size, rate, first) in enumerate(measures.tolist()):
        entry, problem, decoded_bytes, is_unreached = listing.entry(row), "", 0, False
        location = _location(listing, row, entry.offset)
        if not size:
            try:
                with entry.open() as rows:
                    size, rate, first = rows.shape[0], rows.rate or round(1 / FRAME_SECONDS), -1
                    decoded_bytes = math.prod(rows.shape) * rows.dtype.itemsize
            except DataError as error:
                size, rate, first, problem = UNUSABLE, 1, -1, error.cause
                if entry.damage or isinstance(error, BadSegment):  # The list is at fault, and not the recording.
                    location = ""
                is_unreached = isinstance(error, Unreachable) or location.endswith("|")
        group = groups[row] if groups[row] and groups[row][0] >= 0 else None
        is_member = bool(listing.locations) and offsets[row] >= 0 and lengths[row] >= 0
        if not problem and not (location and (group or is_member or listing.contents is None)):
            raise _not_indexable(entry.where)
        block: Hashable = None
        nbytes, is_cut = 0, False
        if group or is_member:
            block, nbytes = (location, group[0] if group else offsets[row] // TAR_BLOCK_BYTES), lengths[row]
        elif spans[row] and decoded_bytes and _is_read_from_its_start(location):
            block, nbytes, is_cut = location, decoded_bytes, True
        record = Record(
            key=entry.key,
            where=entry.where,
            location=inputs.stored(location),
            offset=offsets[row] if is_member else -1,
            length=lengths[row] if is_member else -1,
            group=group,
            span=spans[row],
            effects=listing.effects[row] if listing.effects else (),
            first=first,
            speaker=speakers[row],
            fields={name: column[row] for name, column in fields.items() if column[row] is not None},
            problem=problem,
        )
        records.append(record)
        blocks.append(block)
        numbers.append((size, rate, nbytes, is_cut, is_unreached))
    sizes, rates, held, are_cut, are_unreached = np.array(numbers, np.int64).T
    columns = {
        "sizes": sizes.copy(),
        "hashes": key_hashes(listing.keys),
        "rates": rates.astype(np.uint32),
        "nbytes": held.clip(0, 2**32 - 1).astype(np.uint32),
        "is_cut": are_cut.astype(bool),
        "is_unreached": are_unreached.astype(bool),
    }
    return _Measured(records, blocks, columns, withheld)


def _may_be_secret(value: object) -> bool:
    """Whether a URL with a user or a query stands anywhere in a field."""
    return without_secrets(text := str(value)) != text


def _is_read_from_its_start(location: str) -> bool:
    """A recipe's command, which is done in the process, gives any span cheaply."""
    return not (is_seekable(location) or (location.endswith("|") and parse(location)))


def _location(listing: Listing, row: int, entry_offset: int) -> str:
    """An archive's entry is named as an scp would name it."""
    if listing.locations and (location := listing.locations[row]):
        return location
    offset = int(listing.offsets[row]) if listing.files[row] else entry_offset
    return next((f"{archive.name}:{offset}" for archive in listing.containers if offset > 0), "")


def _not_indexable(where: str) -> OptionError:
    return OptionError(
        f"{shown(where)} cannot be reached without reading all before it, and a loader reads in any order; "
        "unpack a .tar.gz with gunzip, or in place of an ark give its scp"
    )


def _repeats(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    """The rows whose key came before. Among 50 million keys, two share a hash by chance once in 15,000 corpora."""
    order = np.argsort(hashes, kind="stable")
    return order[1:][hashes[order[1:]] == hashes[order[:-1]]]
