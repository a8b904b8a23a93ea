import gc
import itertools
import json
import os
import shutil
import threading
from pathlib import Path

import corpora
import numpy as np
import pytest
from commands import save as save_matrices
from corpora import flac, json_lines, nemo, save, shards
from epochs import assert_gives, flat, items_of, keys_of, plain, waves_of
from recordings import encoded
from servers import http_server
from signals import assert_same, frames, speech, stats_of

import featpipe as fp
from featpipe.common.arrays import to_numpy

WAVES = waves_of()
quietly = pytest.mark.filterwarnings("ignore::featpipe.errors.FeatpipeWarning")


def augmenting(device="cpu"):
    stages = [fp.Speed(factor=[0.9, 1, 1.1]), fp.Volume(), fp.Fbank(), fp.SpecAugment(frequency_width=5)]
    return fp.Pipeline(stages, device=device, seed=3)


@pytest.mark.parametrize("layout", [x for x in corpora.LAYOUTS if x is not corpora.zipped_shards])
def test_every_layout_gives_each_utterance_once_with_its_label(layout):
    fields = ["text"] * (layout in corpora.LABELLED)
    assert_gives(loader := plain(layout(WAVES), fields=fields), WAVES)
    for batch in loader:
        assert batch.fields == {name: list(map(corpora.text_of, batch.keys)) for name in fields}


@pytest.mark.parametrize("layout", [nemo, corpora.parquet])
def test_an_item_is_what_the_pipeline_gives_for_its_key_and_epoch(layout, device):
    pipe = augmenting(device)
    loader = pipe.loader(layout(WAVES), batch_seconds=3, num_threads=3)
    loader.set_epoch(2)
    batches = list(loader)  # Later batches must leave the earlier ones as they were.
    assert len(batches) == len(loader) and {*flat(batch.speeds.tolist() for batch in batches)} == {0.9, 1, 1.1}
    for batch in batches:
        expected = pipe([WAVES[key] for key in batch.keys], keys=batch.keys, epoch=2)
        assert batch.features.shape == (len(batch), max(map(len, expected)), 23) and batch.features.size <= 300 * 23
        for key, item, own, speed in zip(batch.keys, to_numpy(batch.features), expected, batch.speeds, strict=True):
            assert_same(item[: len(own)], own, device)
            assert not item[len(own) :].any() and abs(len(own) - (len(WAVES[key]) / speed - 240) // 160) <= 1
        assert to_numpy(batch.lengths).tolist() == list(map(len, expected))


def test_the_batches_follow_the_seed_and_the_epoch_and_not_the_threads(device):
    source = nemo(WAVES)

    def order(device="cpu", epoch=0, **options):
        (loader := augmenting(device).loader(source, batch_seconds=3, **options)).set_epoch(epoch)
        return keys_of(loader)

    assert order(num_threads=1) == order(device, num_threads=3) != order(seed=-1)
    assert order() != order(epoch=1)


def test_inputs_of_several_kinds_and_rates_share_batches(device):
    own = dict(list(WAVES.items())[:8])
    slow = {f"slow{number}": speech(0.5, number, 8000) for number in range(8)}
    files = [save(f"slow/{key}.wav", encoded(samples, "WAV", "PCM_16", rate=8000)) for key, samples in slow.items()]
    pipe = fp.Pipeline([fp.Fbank()], device=device, resample=True)
    batches = list(pipe.loader([corpora.parquet(own), Path("slow")], batch_size=6, audio=True))
    assert len(flat(keys_of(batches))) == len(own) + len(files)
    assert any({key in own for key in batch.keys} == {True, False} for batch in batches)
    for batch in batches:
        for key, item, size in zip(batch.keys, items_of(batch), to_numpy(batch.audio_lengths), strict=True):
            assert_same(item, pipe((own | slow)[key], keys=key, sample_rate=16000 if key in own else 8000), device)
            assert size == (len(own[key]) if key in own else 8000)


@pytest.mark.parametrize("layout", [nemo, shards, corpora.parquet])
def test_a_crop_is_the_same_whether_or_not_the_rest_is_decoded(layout, device):
    pipe = fp.Pipeline([fp.Crop(seconds=0.25), fp.Fbank()], device=device)
    for batch in pipe.loader(layout(WAVES), batch_size=8, audio=True):
        expected = pipe([WAVES[key] for key in batch.keys], keys=batch.keys)
        assert_same(to_numpy(batch.features), np.array(expected), device)
        for key, start, audio in zip(batch.keys, batch.starts, to_numpy(batch.audio), strict=True):
            assert np.array_equal(audio * 32768, np.resize(WAVES[key][round(start * 16000) :], 4000))


def test_a_leading_crop_does_not_read_the_rest():
    data = bytearray(flac(wave := speech(20)))
    pipe = fp.Pipeline([fp.Crop(seconds=0.5)], device="cpu")
    start = next(iter(pipe.loader(save("long.flac", bytes(data)), batch_size=1))).starts[0]
    data[len(data) * (1 if start > 10 else 9) // 10] ^= 255
    [batch] = pipe.loader(save("long.flac", bytes(data)), batch_size=1)
    assert np.array_equal(batch.features[0] * 32768, wave[round(start * 16000) :][:8000])


@pytest.mark.parametrize("line", ["r.wav", "cat r.wav | cat - |", "sox r.wav -t wav - |"])
@pytest.mark.parametrize("stages", [[], [fp.Crop(seconds=0.1)]])
def test_segments_are_cut_from_files_and_commands(line, stages):
    save("r.wav", encoded(wave := speech(6), "WAV", "PCM_16")), save("wav.scp", f"r {line}\n")
    save("segments", "".join(f"s{n} r {n / 2} {n / 2 + 0.75}\n" for n in range(10)))
    pipe = fp.Pipeline(stages, device="cpu")
    batches = list(pipe.loader("scp:wav.scp", segments="segments", batch_size=3))
    assert len(flat(keys_of(batches))) == 10
    for batch in batches:
        expected = pipe([wave[int(key[1:]) * 8000 :][:12000] for key in batch.keys], keys=batch.keys)
        assert np.array_equal(batch.features, expected)


def test_a_command_runs_once_an_epoch_for_all_its_segments():
    save("r.wav", encoded(speech(6), "WAV", "PCM_16")), save("wav.scp", "r echo >> runs; cat r.wav |\n")
    save("segments", "".join(f"s{n} r {n / 100} {n / 100 + 0.2}\n" for n in range(500)))
    loader = plain("scp:wav.scp", segments="segments")
    os.remove("runs")
    assert len(flat(keys_of(loader))) == 500 and Path("runs").read_text() == "\n"


def test_the_commands_of_recipes_need_no_leave_in_a_folder():
    save("a.wav", encoded(speech(), "WAV", "PCM_16")), save("data/wav.scp", "a sox a.wav -t wav - speed 0.8 |\n")
    [(_, expected)] = fp.Pipeline([], device="cpu").read("data")
    assert len(expected[0]) == 20000
    assert_gives(plain("data"), {"a": expected[0] * 32768})


def test_lhotses_changes_of_speed_are_followed():
    source = [{"type": "file", "channels": [0], "source": save("a.flac", flac(speech()))}]
    recording = {
        "sources": source,
        "sampling_rate": 16000,
        "transforms": [{"name": "Speed", "kwargs": {"factor": 1.25}}],
    }
    save("cuts.jsonl", json_lines([{"id": "a", "start": 0.1, "duration": 0.5, "channel": 0, "recording": recording}]))
    [(_, expected)] = fp.Pipeline([], device="cpu").read("cuts.jsonl")
    [batch] = plain("cuts.jsonl")
    assert batch.features.shape == (1, 8000) and np.array_equal(batch.features[0], expected[0])


@pytest.mark.parametrize("table", ["scp:f.scp", "ark:f.ark", "ark:text.ark", "npy:f"])
def test_stored_features_are_loaded(table, device):
    stored = {f"m{number}": frames(20 + number, 8, number) for number in range(20)}
    for wspecifier in "ark,scp:f.ark,f.scp", "ark,t:text.ark", "npy:f":
        with fp.write_table(wspecifier) as writer:
            for key, matrix in stored.items():
                writer[key] = matrix
    pipe, stored = fp.Pipeline([fp.SpecAugment(frequency_width=2)], device=device), dict(fp.read_table(table))
    batches = list(pipe.loader(table, batch_seconds=1))
    assert sorted(flat(keys_of(batches))) == sorted(stored) and max(x.features.size for x in batches) <= 100 * 8
    for batch in batches:
        for key, item in zip(batch.keys, items_of(batch), strict=True):
            assert_same(item, pipe(stored[key], keys=key), device)


def test_speakers_choose_statistics_but_cannot_be_adapted_to():
    stored = {f"m{number}": frames(20, 4, number) for number in range(6)}
    save_matrices("f.ark", **stored), save_matrices("stats.ark", s0=stats_of(stored["m0"]), s1=stats_of(stored["m1"]))
    save("utt2spk", "".join(f"m{number} s{number % 2}\n" for number in range(6)))
    pipe = fp.Pipeline([fp.Cmvn(stats="ark:stats.ark")], device="cpu")
    [batch] = pipe.loader("ark:f.ark", batch_size=6, utt2spk="ark:utt2spk")
    for key, item in zip(batch.keys, batch.features, strict=True):
        assert_same(item, pipe(stored[key], speakers=[f"s{int(key[1]) % 2}"]))
    adapting = fp.Pipeline([fp.OnlineCmvn(global_stats=stats_of(stored["m0"]))])
    with pytest.raises(fp.OptionError, match="in no order"):
        adapting.loader("ark:f.ark", batch_size=6, utt2spk="ark:utt2spk")


def test_an_utterance_that_no_buffer_holds_is_a_batch(device, monkeypatch):
    save("long.wav", encoded(wave := np.tile(speech(1), 40), "WAV", "PCM_16"))
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "100000")
    pipe = fp.Pipeline([fp.Speed(factor=0.5), fp.Crop(seconds=1), fp.Fbank()], device=device)
    [batch] = pipe.loader("long.wav", batch_seconds=0.5)
    assert_same(to_numpy(batch.features)[0], pipe(wave, keys="long"), device)


def test_tensors_are_on_the_pipelines_device(device):
    torch = pytest.importorskip("torch")
    source, pipe = nemo(WAVES), augmenting(device)
    tensors, arrays = (list(pipe.loader(source, batch_size=5, audio=True, framework=x)) for x in ("torch", None))
    for batch, expected in zip(tensors, arrays, strict=True):
        for name in "features", "lengths", "audio", "audio_lengths", "speeds", "starts":
            tensor = getattr(batch, name)
            assert isinstance(tensor, torch.Tensor) and np.array_equal(tensor.cpu(), to_numpy(getattr(expected, name)))
            assert tensor.is_cuda == (device == "cuda" and name not in ("speeds", "starts"))


@pytest.mark.gpu
def test_batches_are_right_on_a_stream_that_lags_far_behind(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "65536")
    loader = augmenting("cuda").loader(nemo(waves_of(99)), batch_size=2, framework="torch")
    expected = [batch.features.cpu() for batch in loader]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        copies = [batch.features.clone() for batch in loader]
    torch.cuda.synchronize()
    assert all(torch.equal(copy.cpu(), own) for copy, own in zip(copies, expected, strict=True))


@pytest.mark.parametrize("ranks", [3, 30])
def test_ranks_take_equal_steps_and_repeat_only_if_they_must(ranks):
    source = shards(WAVES)
    loaders = [plain(source, shard=(rank, ranks)) for rank in range(ranks)]
    epochs = list(map(keys_of, loaders))
    assert len({*map(len, epochs), *map(len, loaders)}) == 1 and all(flat(epochs))
    repeated = sum(loader.repeated for loader in loaders)
    assert {*flat(flat(epochs))} == {*WAVES} and len(flat(flat(epochs))) - len(WAVES) == repeated == 7 * (ranks == 30)


def test_the_rank_comes_from_the_environment(monkeypatch):
    expected = keys_of(plain(source := nemo(WAVES), shard=(1, 3)))
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(fp.OptionError, match="RANK and WORLD_SIZE"):
        plain(source)
    monkeypatch.setenv("RANK", "1")
    assert keys_of(plain(source)) == expected


@pytest.mark.parametrize("layout", [shards, corpora.parquet])
def test_a_rank_fetches_little_more_than_its_share(layout):
    pytest.importorskip("fsspec")
    waves, fetched = waves_of(96), []
    name = layout(waves).replace("*", "{00..19}")
    with http_server() as server:
        loaders = [plain(f"{server.url}/{name}", shard=(rank, 4)) for rank in range(4)]
        assert_gives(itertools.chain(*loaders), waves)
        for loader in loaders:
            server.asked.clear()
            list(loader)
            spans = (asked.removeprefix("bytes=").split("-") for command, _, asked in server.asked if command == "GET")
            fetched.append(sum(int(last) - int(first) for first, last in spans))
    total = sum(path.stat().st_size for path in Path().glob(layout(waves)))
    assert total / 8 < min(fetched) and max(fetched) < 1.4 * total / 4


def after(steps, loaders):
    """The batches of each, and their state."""
    seen, states = zip(
        *((keys_of(itertools.islice(x, steps)), json.dumps(x.state_dict())) for x in loaders), strict=True
    )
    assert len(set(states)) == 1
    return list(seen), json.loads(states[0])


def group(source, ranks, state=None, **options):
    loaders = [augmenting().loader(source, shard=(n, ranks), **options or {"batch_seconds": 2}) for n in range(ranks)]
    for loader in loaders:
        if state:
            loader.load_state_dict(state)
        loader.set_epoch(4)
    return loaders


@pytest.mark.parametrize("layout", [nemo, corpora.parquet])
def test_resuming_on_the_same_ranks_gives_the_same_batches(layout):
    source = layout(WAVES)
    whole, _ = after(None, group(source, 2))
    first, state = after(1, group(source, 2))
    second, state = after(2, resumed := group(source, 2, state))
    third, _ = after(None, group(source, 2, state))
    assert [flat(parts) for parts in zip(first, second, third, strict=True)] == whole
    assert len(resumed[0]) == len(whole[0]) and resumed[0].epoch == 4 and len(state["steps"]) == 1


@pytest.mark.parametrize("layout", [nemo, shards])
def test_resuming_on_other_ranks_and_batches_gives_each_utterance_once(layout):
    source = layout(WAVES)
    first, state = after(1, group(source, 2))
    _, state = after(0, group(source, 5, state))
    second, state = after(2, group(source, 3, state, batch_size=2))
    third, state = after(None, last := group(source, 1, state))
    assert sorted(flat(flat(first + second + third))) == list(WAVES) and len(last[0]) == 3 + len(third[0])
    assert after(None, group(source, 2, state))[0] == [[], []]


def test_a_pass_starts_at_a_loaded_place_until_that_epoch_is_finished():
    whole = keys_of(loader := plain(source := nemo(WAVES)))
    assert keys_of(itertools.islice(loader, 2)) == whole[:2]
    (resumed := plain(source)).load_state_dict(loader.state_dict())
    assert next(iter(resumed)).keys == whole[2] and keys_of(resumed) == whole[2:] and keys_of(resumed) == whole


def test_a_state_fits_a_copy_of_the_corpus_and_no_other():
    (rest := iter(loader := plain(nemo(WAVES)))), next(rest)
    state = loader.state_dict()
    shutil.copytree("data", "copy")
    (copy := plain("copy/train.json")).load_state_dict(state)
    assert keys_of(copy) == keys_of(rest)
    for other in {"seed": 1}, {"shuffle": False}, {"max_seconds": 0.5}:
        with pytest.raises(fp.StateError, match="another seed"):
            plain("copy/train.json", **other).load_state_dict(state)
    with pytest.raises(fp.StateError, match="other keys or lengths"):
        plain(nemo(WAVES | {"u00": WAVES["u01"]})).load_state_dict(state)
    for change in {"version": 2}, {"steps": [[0, 3, 0, 1]]}, {"steps": [[1, 3, 0, 99]]}, {"steps": 3}, {"epoch": None}:
        with pytest.raises(fp.StateError):
            copy.load_state_dict(state | change)


def test_a_state_of_the_first_version_goes_on_as_it_did():
    save_matrices("f.ark", **{f"m{number}": frames(20 + number, 2) for number in range(8)})
    loader = fp.Pipeline([fp.Deltas()]).loader("ark:f.ark", batch_size=3)
    loader.load_state_dict(
        {"version": 1, "epoch": 0, "steps": [[2, 0.0, 1, 1]], "corpus": 172344248, "plan": 359728370}
    )
    assert keys_of(loader) == [["m7", "m6", "m5"], ["m4", "m3", "m0"]]


def test_bad_files_are_named_and_cost_no_step(device):
    source = nemo(WAVES | {"tiny": speech(0.01)})
    os.truncate("data/clips/u03.flac", 900), os.remove("data/clips/u07.flac")
    save(source, Path(source).read_text() + json_lines([{"audio_filepath": "clips/u01.flac"}]))
    loader = augmenting(device).loader(source, batch_seconds=3)
    for _ in range(2):
        with pytest.warns(fp.FeatpipeWarning) as warned:
            batches = keys_of(loader)
        assert len(batches) == len(loader) and sorted(flat(batches)) == sorted({*WAVES} - {"u03", "u07"})
        assert sorted(loader.skipped) == ["tiny", "u01", "u03", "u07"] and len(warned) == 4 and not loader.repeated
    assert "train.json line 8" in loader.skipped["u07"] and "path-keys" in loader.skipped["u01"]
    with pytest.warns(fp.FeatpipeWarning), pytest.raises(fp.DataError, match="max_skipped=3"):
        list(augmenting(device).loader(source, batch_seconds=3, max_skipped=3))


@quietly
def test_a_batch_of_only_bad_files_gets_a_stand_in():
    loader = plain(nemo(WAVES), batch_seconds=None, batch_size=1)
    os.remove("data/clips/u05.flac")
    batches = keys_of(loader)
    assert len(batches) == len(WAVES) and {*flat(batches)} == {*WAVES} - {"u05"}
    assert (loader.repeated, list(loader.skipped)) == (1, ["u05"])
    shutil.rmtree("data/clips")
    with pytest.raises(fp.DataError, match="none of 23 utterances"):
        list(loader)


def test_a_corpus_at_another_rate_is_an_error_that_says_so():
    save("a.wav", encoded(speech(rate=8000), "WAV", "PCM_16", rate=8000))
    with pytest.raises(fp.DataError, match="resample=True"):
        list(augmenting().loader("a.wav", batch_size=1))


@pytest.mark.parametrize(("layout", "file"), [(shards, "data/01.tar"), (corpora.parquet, "train.parquet")])
def test_a_shard_that_is_replaced_ends_the_training(layout, file):
    loader = plain(layout(WAVES))
    os.replace(shutil.copy(file, "new"), file)
    with pytest.raises(fp.DataError, match="changed or replaced"):
        list(loader)


def test_the_bounds_on_length_leave_out_quietly():
    loader = plain(nemo(WAVES), min_seconds=0.4, max_seconds=len(WAVES["u00"]) / 16000, max_skipped=0)
    assert_gives(loader, {key: x for key, x in WAVES.items() if 6400 <= len(x) <= len(WAVES["u00"])})


def test_leaving_a_loop_ends_its_threads():
    loader, before = plain(corpora.parquet(WAVES)), set(threading.enumerate())
    gc.disable()
    try:
        for _ in loader:
            started = set(threading.enumerate()) - before
            break
        for thread in started:
            thread.join(10)
    finally:
        gc.enable()
    assert started and not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 4}, "either batch_seconds or batch_size"),
        ({"batch_seconds": None}, "either batch_seconds or batch_size"),
        ({"shard": (2, 2)}, "a rank from 0"),
        ({"shard": 1}, "a rank from 0"),
        ({"framework": "jax"}, "torch"),
        ({"min_seconds": 5}, "leave nothing"),
        ({"fields": ["txet"]}, "txet"),
        ({"shufle": False}, "did you mean shuffle"),
        ({"strict": False}, "max_skipped"),
    ],
)
def test_mistaken_arguments_are_refused(options, message):
    with pytest.raises(fp.OptionError, match=message):
        plain(nemo(WAVES), **options)


def test_going_back_before_a_loaded_state_is_warned_of():
    source = nemo(waves_of(9))
    loader, resumed = (augmenting().loader(source, batch_size=2) for _ in range(2))
    loader.set_epoch(1)
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(fp.FeatpipeWarning, match=r"range\(loader\.epoch"):
        resumed.set_epoch(0)
