"""The training loader: its speed, its padding, what a rank reads, and how soon it starts on a large index."""

import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import featpipe as fp
from benchmarks.bench import FBANK, Bench, Failure, Side, module, on_host
from benchmarks.corpus import Corpus
from benchmarks.rows import Sides, row
from benchmarks.rows.augmentation import AUGMENTED, augmenting, check_augmented, sounds
from benchmarks.rows.shards import shards


def _index(bench: Bench, name: str, source: str) -> str:
    return f"{bench.made(f'index-{name}', lambda to: bench.shell(f'featpipe index {source} {to}/index'))}/index"


def _loader(bench: Bench, device: str, corpus: Corpus, batch_seconds: float, threads: int) -> Any:
    index = _index(bench, corpus.folder.name, source := f"scp:{corpus.folder}/wav.scp")
    return augmenting(bench, device).loader(source, index=index, batch_seconds=batch_seconds, num_threads=threads)


def _each_once(keys: Iterable[Iterable[str]], corpus: Corpus) -> None:
    if sorted(itertools.chain.from_iterable(keys)) != corpus.keys:
        raise Failure("an epoch did not have each utterance once")


def _first_batch(loader: Any) -> list[Any]:
    batch = next(iter(loader))
    return [item[:length] for item, length in zip(on_host(batch.features), on_host(batch.lengths), strict=True)]


def _by_calls(pipeline: fp.Pipeline, loader: Any, corpus: Corpus) -> list[Any]:
    """What the first batch should be."""
    keys, files = list(next(iter(loader)).keys), dict(zip(corpus.keys, corpus.audio, strict=True))
    return list(pipeline(corpus.with_audio(files[key] for key in keys).samples(), keys=keys))


def _epoch(bench: Bench, label: str, loader: Any, corpus: Corpus) -> Side:
    return bench.call(label, lambda: _each_once((batch.keys for batch in loader), corpus), lambda: _first_batch(loader))


@row("one-core/loader", faster=6, headline="a training epoch")
def on_one_core(bench: Bench) -> Sides:
    loader = _loader(bench, "cpu", corpus := bench.corpus(1, "flac"), 200, threads=1)
    yield _epoch(bench, f"an augmented epoch of {corpus.duration} of FLAC, in batches of 200 s", loader, corpus)
    sampler, dataset = _lhotse(bench, part := corpus.first(max(len(corpus.keys) // 4, 4)))
    _each_once(([cut.id for cut in cuts] for cuts in sampler), part)

    def epoch() -> None:
        for cuts in sampler:
            check_augmented(dataset[cuts]["inputs"].numpy(), max(cut.duration for cut in cuts))

    label, scale = f"lhotse on the fly (scaled up from {part.duration})", sum(corpus.seconds) / sum(part.seconds)
    yield bench.call(label, epoch, lambda: _by_calls(augmenting(bench, "cpu"), loader, corpus), scale)


def _lhotse(bench: Bench, corpus: Corpus) -> tuple[Any, Any]:
    """A sampler and a dataset with the same steps. Without torchaudio, lhotse would resample in a slower way."""
    lhotse, data, torch, _ = map(module, ("lhotse", "lhotse.dataset", "torch", "torchaudio"))
    torch.set_num_threads(1)
    rooms, noises = (list(map(lhotse.Recording.from_file, folder.iterdir())) for folder in sounds(bench))
    recordings = map(lhotse.Recording.from_file, corpus.audio, corpus.keys)
    cuts = [recording.to_cut().fill_supervision() for recording in recordings]
    for cut in cuts:
        cut.supervisions[0].text = "some words"
    dataset = data.K2SpeechRecognitionDataset(
        cut_transforms=[
            data.PerturbSpeed([0.9, 1.1], p=2 / 3),
            data.PerturbVolume(p=1),
            data.ReverbWithImpulseResponse(rooms, p=0.5),
            data.CutMix(lhotse.CutSet([noise.to_cut() for noise in noises]), snr=(10, 20), p=0.5, pad_to_longest=False),
        ],
        input_strategy=data.OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80))),
        input_transforms=[data.SpecAugment(time_warp_factor=None, p=1)],
    )
    return data.DynamicBucketingSampler(lhotse.CutSet(cuts), max_duration=200, num_buckets=min(4, len(cuts))), dataset


@row("gpu/loader", tolerance=AUGMENTED, at_most=1.67)
def on_gpu(bench: Bench) -> Sides:
    loader = _loader(bench, bench.gpu, corpus := bench.corpus(100, "flac"), 600, threads=4)
    yield _epoch(bench, f"an augmented epoch of {corpus.duration} of FLAC, by four threads", loader, corpus)
    plain, source = bench.pipeline(bench.gpu), f"scp:{corpus.folder}/wav.scp"
    yield bench.call(
        "`pipe.read`, in order and not augmented",
        lambda: _each_once((keys for keys, _ in plain.read(source, batch_seconds=600, num_threads=4)), corpus),
        lambda: _by_calls(augmenting(bench, "cpu"), loader, corpus),
    )


@row("gpu/loader-padding", tolerance=AUGMENTED, at_most=1, unit="%")
def padding(bench: Bench) -> Sides:
    loader = _loader(bench, bench.gpu, corpus := bench.corpus(100, "flac"), 600, threads=4)
    sizes = [(int(batch.lengths.sum()), len(batch.keys) * batch.features.shape[1]) for batch in loader]
    frames, padded = map(sum, zip(*sizes, strict=True))
    yield Side("the padding in an augmented epoch", lambda: 100 * (1 - frames / padded), lambda: _first_batch(loader))
    yield Side("the bound", lambda: 5, lambda: _by_calls(augmenting(bench, "cpu"), loader, corpus))


@row("limits/loader-reads-tar", "tar", at_most=1.5, unit="MB")
@row("limits/loader-reads-parquet", "Parquet", at_most=1.5, unit="MB")
def bytes_of_a_rank(bench: Bench, kind: str) -> Sides:
    (corpus, folder, names), pipeline = shards(bench, kind.lower()), fp.Pipeline([FBANK], device="cpu")
    index, keys, sizes = _index(bench, kind, f"'{folder}/{names}'"), set(), []
    for rank in range(8):
        before = int(Path("/proc/self/io").read_text().split()[1])
        loader = pipeline.loader(f"{folder}/{names}", index=index, batch_seconds=600, shard=(rank, 8))
        keys |= {key for batch in loader for key in batch.keys}
        sizes.append(int(Path("/proc/self/io").read_text().split()[1]) - before)
    _each_once([keys], corpus)
    if sum(sizes) < 0.9 * (total := sum(path.stat().st_size for path in folder.iterdir())):
        raise Failure("the system counted fewer bytes than the shards hold, so it does not see how they are read")
    label = f"the most that one of 8 ranks reads of {corpus.duration} in {kind} shards"
    yield Side(label, lambda: max(sizes) / 1e6, lambda: _first_batch(loader))
    yield Side("its share", lambda: total / 8e6, lambda: _by_calls(pipeline, loader, corpus))


def large_index(bench: Bench) -> tuple[int, str, dict[str, Any]]:
    """A manifest's size and name, and a rank's arguments for it. The utterances are short, so an epoch is quick."""
    clips, count = bench.corpus(0.1, seconds=(0.3, 1)), max(20_000, round(10_000_000 * bench.scale))
    ends = [f'"audio_filepath": "{a}", "duration": {s}}}\n' for a, s in zip(clips.audio, clips.seconds, strict=True)]
    lines = (f'{{"id": "{number:08}", {ends[number % len(ends)]}' for number in range(count))
    manifest = f"{bench.made('manifest', lambda to: (to / 'train.jsonl').write_text(''.join(lines)))}/train.jsonl"
    return count, manifest, {"index": _index(bench, "large", manifest), "batch_seconds": 30, "shard": (0, 64)}


@row("limits/loader-start", at_most=1)
def start(bench: Bench) -> Sides:
    (count, manifest, options), pipeline = large_index(bench), augmenting(bench, "cpu")
    began = time.perf_counter()
    batches = iter(loader := pipeline.loader(manifest, **options))
    next(batches)
    fresh, state, following = time.perf_counter() - began, loader.state_dict(), next(batches)
    began = time.perf_counter()
    (loader := pipeline.loader(manifest, **options)).load_state_dict(state)
    first, slower = next(iter(loader)), max(fresh, time.perf_counter() - began)
    label = f"a loader on {count:,} utterances, to its first batch, fresh or resumed"
    yield Side(label, lambda: slower, lambda: [first.features])
    yield Side("the bound", lambda: 10, lambda: [following.features])
