"""List a corpus, and write one in each layout."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import pytest
from recordings import encoded

from featpipe.io.corpora.layouts import open_corpus
from featpipe.io.corpora.settings import Reading, ReadingOptions


def opened(name, segments="", **settings):
    """`settings` are fields of `Reading`, and flags."""
    flags = {flag: settings.pop(flag) for flag in list(settings) if flag not in Reading._fields}
    return open_corpus(str(name), Reading(options=ReadingOptions(**flags), **settings), segments)


def listings_of(name, count=3, **settings):
    with opened(name, **settings) as source:
        return list(iter(lambda: source.take(count, 1 << 20), None))


def entries_of(name, count=3, **settings):
    return [listing.entry(row) for listing in listings_of(name, count, **settings) for row in range(len(listing))]


def labels(name, field, **settings):
    listings = listings_of(name, fields=(field,), **settings)
    return {key: label for x in listings for key, label in zip(x.keys, x.fields[field], strict=True)}


def lengths(name, **reading):
    return [(entry.key, len(entry.value())) for entry in entries_of(name, **reading)]


def flac(samples):
    return encoded(samples, "FLAC")


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    Path(path).write_bytes(gzip.compress(data) if str(path).endswith(".gz") else data)
    return str(path)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tar_of(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def clips(waves):
    return {key: save(f"data/clips/{key}.flac", flac(wave)).removeprefix("data/") for key, wave in waves.items()}


def nested(waves):
    for number, (key, wave) in enumerate(waves.items()):
        save(f"data/{number // 4}/chapter/{key}.flac", flac(wave))
    return "data"


def pattern(waves):
    return f"{nested(waves)}/**/*.flac"


def paths(waves):
    return save("data/files.txt", "\n".join(clips(waves).values()))


def nemo(waves):
    return save(
        "data/train.json",
        json_lines({"audio_filepath": x, "duration": len(waves[key]) / 16000} for key, x in clips(waves).items()),
    )


def wenet(waves):
    return save("data/data.list", json_lines({"key": key, "wav": f"data/{x}"} for key, x in clips(waves).items()))


def lhotse(waves):
    sources = {key: [{"type": "file", "channels": [0], "source": path}] for key, path in clips(waves).items()}
    return save("data/recordings.jsonl.gz", json_lines({"id": key, "sources": x} for key, x in sources.items()))


def common_voice(waves):
    return save("data/train.tsv", "id\tpath\ttext\n" + "".join(f'x\t{key}.flac\t"open\n' for key in clips(waves)))


def shards(waves, suffix="tar"):
    for number in range(0, len(waves), 5):
        part = list(waves.items())[number : number + 5]
        members = {f"{key}.{end}": x for key, wave in part for end, x in [("txt", b"words"), ("flac", flac(wave))]}
        save(f"data/{number:02}.{suffix}", tar_of(members))
    return f"data/*.{suffix}"


def listed_shards(waves):
    return save("data/shards.list", "\n".join(sorted(path.name for path in Path().glob(shards(waves)))))


def all_below(waves):
    save("data/README.txt", "words")
    return shards(waves).replace("*.tar", "**")


def zipped_shards(waves):
    return shards(waves, "tar.gz")


def parquet(waves):
    arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    audio = [{"bytes": flac(wave), "path": f"{key}.flac"} for key, wave in waves.items()]
    files.write_table(arrow.table({"audio": audio}), "train.parquet", row_group_size=3)
    return "train.parquet"


LAYOUTS = [
    nested,
    pattern,
    paths,
    nemo,
    wenet,
    lhotse,
    common_voice,
    shards,
    listed_shards,
    all_below,
    zipped_shards,
    parquet,
]
