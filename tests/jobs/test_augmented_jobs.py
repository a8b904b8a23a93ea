"""Jobs whose stages draw, change the length of the audio, or end in it."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from signals import assert_same

import featpipe as fp
from featpipe.common.arrays import to_numpy

DRAWING = "speed --factor=0.9,1.1 volume --low=0.5 --high=1"


def drawing(*more, device="cpu"):
    return fp.Pipeline([fp.Speed(factor=[0.9, 1.1]), fp.Volume(low=0.5, high=1), *more], device=device)


@pytest.fixture(params=["whole", "in pieces"])
def batches(request, small_batches):
    if request.param == "in pieces":
        small_batches()


def test_a_job_draws_as_python_does_by_the_inputs_keys(corpus, device, batches):
    featpipe(f"run --device={device} --epoch=3 --key-prefix=x- --num-threads=3 audio ark:out.ark {DRAWING} fbank")
    want = drawing(fp.Fbank(), device=device)(list(corpus.waves.values()), keys=corpus.keys, epoch=3)
    for (key, rows), own, expected in zip(fp.read_table("ark:out.ark"), corpus.keys, want, strict=True):
        assert key == f"x-{own}"
        assert_same(rows, expected if len(expected) else np.empty((0, 0)), device)


def test_audio_goes_to_npy_as_it_is_and_comes_from_read_the_same(corpus, device, batches):
    featpipe(f"run --device={device} --num-threads=3 --write-utt2dur=ark,t:utt2dur audio npy:out {DRAWING}")
    pipe, seconds = drawing(device=device), dict(fp.read_table("ark:utt2dur", "float"))
    read = {key: samples for keys, batch in pipe.read("audio") for key, samples in zip(keys, batch, strict=True)}
    for key, samples in corpus.waves.items():
        written = np.load(f"out/{key}.npy")
        assert written.ndim == 1 and written.dtype == np.float32
        assert_same(written, pipe(samples, keys=key), device)
        assert_same(to_numpy(read[key]), written, device)
        assert seconds[key] == pytest.approx(len(written) / 16000, abs=1e-6)


def test_audio_goes_to_an_archive_as_wav_that_never_clips(corpus, device, batches):
    for name, gain in ("same", 1), ("loud", 8):
        featpipe(f"run --device={device} audio ark,scp:{name}.ark,{name}.scp volume --low={gain} --high={gain}")
        featpipe(f"run --device=cpu scp:{name}.scp npy:{name} resample")
        for key, samples in corpus.waves.items():
            np.testing.assert_array_equal(np.load(f"{name}/{key}.npy") * 32768, samples * float(gain))
    assert Path("loud.ark").stat().st_size > 1.9 * Path("same.ark").stat().st_size


def test_read_gives_wav2vec2s_samples_in_the_shape_that_a_call_does(corpus, device, batches):
    pipe = fp.Pipeline([fp.Wav2Vec2()], device=device)
    for keys, batch in pipe.read("audio", batch_seconds=0.5):
        for key, samples in zip(keys, batch, strict=True):
            assert samples.shape == corpus.waves[key].shape
            assert_same(to_numpy(samples), pipe(corpus.waves[key]), device)


def test_an_empty_pipeline_gives_the_samples(corpus):
    fp.run("audio", "npy:out", fp.Pipeline([]))
    np.testing.assert_array_equal(np.load("out/u00.npy") * 32768, corpus.waves["u00"])


def test_audio_of_another_rate_is_skipped(corpus, batches):
    soundfile.write("audio/u09.wav", corpus.waves["u09"], 8000)
    assert "13 done, 1 skipped" in featpipe("run audio ark:out.ark crop --seconds=1 fbank", status=1).stderr


@pytest.mark.parametrize("line", ["run --write-stats=stats audio ark:out.ark", "compute-stats audio stats"])
def test_audio_has_no_statistics(corpus, line):
    assert "ends in audio" in featpipe(f"{line} speed", status=255).stderr


def test_another_epoch_does_not_resume_and_the_same_one_does(corpus, small_batches):
    small_batches()
    line = f"run --resume=true --device=cpu --epoch={{}} scp:wav.scp ark:out.ark {DRAWING}"
    Path("wav.scp").write_text(Path("wav.scp").read_text() + "bad\x01key audio/u00.wav\n")
    featpipe(line.format(1), status=255)
    corpus.list()
    assert "other options" in featpipe(line.format(2), status=255).stderr
    assert "finished earlier" in featpipe(line.format(1)).stderr
    assert Path("out.ark").read_bytes() == featpipe(f"run --device=cpu --epoch=1 scp:wav.scp ark:- {DRAWING}").stdout
