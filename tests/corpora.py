"""List a corpus, and write one in each layout."""

import gzip
import io
import json
import resource
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from commands import PROGRAM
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


def refusal(name, *flags):
    """The error of a job that has 1 GB of memory and ten seconds of a core."""

    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    words = [*PROGRAM, "run", "--device=cpu", "--num-threads=1", *flags, name, "ark:out.ark"]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=capped, check=False)
    assert done.returncode == 255, done.stderr
    return done.stderr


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


def zip_of(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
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
    """Its durations are rounded, as they are in real manifests."""
    seconds = {key: round(len(wave) / 16000, 2) for key, wave in waves.items()}
    lines = (
        {"audio_filepath": path, "duration": seconds[key], "text": text_of(key)} for key, path in clips(waves).items()
    )
    return save("data/train.json", json_lines(lines))


def nemo_tarred(waves):
    lines = [{"audio_filepath": f"{key}.flac", "shard_id": n // 5, "text": text_of(key)} for n, key in enumerate(waves)]
    for number, part in enumerate(fives(waves)):
        save(f"data/audio_{number}.tar", tar_of({f"{key}.flac": flac(wave) for key, wave in part.items()}))
    return save("data/sharded_manifests/manifest_0.json", json_lines(lines))


def shar(waves):
    recording = {"sources": [{"type": "shar", "channels": [0], "source": ""}]}
    for number, part in enumerate(fives(waves)):
        spans = {key: {"start": 0, "duration": len(wave) / 16000} for key, wave in part.items()}
        cuts = [{"id": key, **span, "supervisions": [span | {"text": text_of(key)}]} for key, span in spans.items()]
        save(f"data/cuts.{number:06}.jsonl.gz", json_lines(x | {"channel": 0, "recording": recording} for x in cuts))
        save(f"data/recording.{number:06}.tar", tar_of(members_of(part, "json", b"{}")))
    return "data/cuts.*.jsonl.gz"


def speechbrain(waves):
    rows = (f'{key},9.9,{path},"{text_of(key)}"\n' for key, path in clips(waves).items())
    return save("data/train.csv", "ID,duration,wav,Text\n" + "".join(rows))


def data_directory(waves):
    save("data/wav.scp", "".join(f"{key} data/{path}\n" for key, path in clips(waves).items()))
    save("data/text", "".join(f"{key} {text_of(key)}\n" for key in reversed(waves)))
    return "data"


def wenet(waves):
    return save("data/data.list", json_lines({"key": key, "wav": f"data/{x}"} for key, x in clips(waves).items()))


def lhotse(waves):
    sources = {key: [{"type": "file", "channels": [0], "source": path}] for key, path in clips(waves).items()}
    return save("data/recordings.jsonl.gz", json_lines({"id": key, "sources": x} for key, x in sources.items()))


def common_voice(waves):
    return save("data/train.tsv", "id\tpath\ttext\n" + "".join(f'x\t{key}.flac\t"open\n' for key in clips(waves)))


def text_of(key):
    return f"{key}, é"


def fives(waves):
    return [dict(list(waves.items())[start : start + 5]) for start in range(0, len(waves), 5)]


def members_of(waves, suffix="text", label=None):
    pairs = (
        [(f"{key}.{suffix}", label or text_of(key).encode()), (f"{key}.flac", flac(x))] for key, x in waves.items()
    )
    return dict(member for pair in pairs for member in pair)


def shards(waves, suffix="tar"):
    for number, part in enumerate(fives(waves)):
        save(f"data/{number:02}.{suffix}", (zip_of if suffix == "zip" else tar_of)(members_of(part)))
    return f"data/*.{suffix}"


def numbered_shards(waves):
    return shards(waves).replace("*", f"{{00..{len(fives(waves)) - 1:02}}}")


def zips(waves):
    return shards(waves, "zip")


def listed_shards(waves):
    return save("data/shards.list", "\n".join(sorted(path.name for path in Path().glob(shards(waves)))))


def all_below(waves):
    save("data/README.txt", "words")
    return shards(waves).replace("*.tar", "**")


def zipped_shards(waves):
    return shards(waves, "tar.gz")


def arrow_table(waves):
    audio = [{"bytes": flac(wave), "path": f"{key}.flac"} for key, wave in waves.items()]
    return pytest.importorskip("pyarrow").table({"audio": audio, "text": list(map(text_of, waves))})


def parquet(waves):
    pytest.importorskip("pyarrow.parquet").write_table(arrow_table(waves), "train.parquet", row_group_size=3)
    return "train.parquet"


def hub_repository(waves):
    save("repo/README.md", "# Speech"), save("repo/data/train-0.parquet", Path(parquet(waves)).read_bytes())
    return "repo"


def arrow(waves, writer="new_stream"):
    table = arrow_table(waves)
    table = table.append_column(
        "language", pytest.importorskip("pyarrow").array(["en"] * len(table)).dictionary_encode()
    )
    with getattr(pytest.importorskip("pyarrow.ipc"), writer)("train.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=3)
    return "train.arrow"


def arrow_file(waves):
    return arrow(waves, "new_file")


# The utterances of these have the field `text`.
LABELLED = [nemo, nemo_tarred, shar, speechbrain, data_directory, shards, numbered_shards, listed_shards]
LABELLED += [zipped_shards, zips, parquet, hub_repository, arrow, arrow_file]
LAYOUTS = [nested, pattern, paths, wenet, lhotse, common_voice, all_below, *LABELLED]
