import copy
import pickle

import numpy as np
import pytest
from signals import assert_close, speech

from featpipe import (
    AppendPitch,
    Cmvn,
    Fbank,
    OnlineCmvn,
    OptionError,
    Pad,
    Paste,
    Pipeline,
    Pitch,
    Ragged,
    SpecAugment,
    Speed,
    Stack,
    Volume,
    ops,
)
from featpipe.common.arrays import origin_of
from featpipe.common.cupy_loader import load_cupy
from featpipe.interop.padded import from_padded, to_padded

torch = pytest.importorskip("torch")

from featpipe.interop.pytorch import Frontend  # noqa: E402

WAVES = [speech(seconds, seed) / np.float32(32768) for seed, seconds in enumerate([0.3, 0.01, 0.2])]
STAGES = [Fbank(dither=0), OnlineCmvn()]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return request.param


def padded(place):
    batch = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, WAVES)), batch_first=True, padding_value=0.5)
    return batch.to(place), torch.tensor(list(map(len, WAVES)), device=place)


def test_padded_batch_gives_each_utterances_own_features(place):
    features, lengths = Frontend(Pipeline(STAGES), padding_value=-7)(*padded(place))
    assert features.device.type == lengths.device.type == place
    assert lengths.tolist() == [28, 0, 18]
    for row, expected in zip(features.cpu().numpy(), Pipeline(STAGES)(WAVES), strict=True):
        assert_close(row[: len(expected)], expected, atol=2e-3)
        assert (row[len(expected) :] == -7).all()


def test_tensors_cross_without_a_copy(place):
    batch = padded(place)[0]
    assert from_padded(batch).data.data_ptr() == batch.data_ptr()
    origin = origin_of(batch)
    assert origin.wrap(origin.unwrap(batch)).data_ptr() == batch.data_ptr()


def test_a_pool_refuses_an_out_that_it_could_only_copy():
    pool, out = Pipeline(STAGES).pool(1), torch.zeros(28, 23, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="float32, not torch"):
        pool.push([0], from_padded(WAVES[0][None]), out=out)


@pytest.mark.parametrize("form", ["strided", "float16", "bfloat16", "float64"])
def test_tensor_of_any_form_is_taken(place, form):
    wave = torch.from_numpy(WAVES[0]).to(place)
    wave = torch.stack([wave, -wave], 1)[:, 0] if form == "strided" else wave.to(getattr(torch, form))
    result = Pipeline(STAGES)(wave)
    assert (result.dtype, result.device) == (torch.float32, wave.device)
    assert_close(result.cpu().numpy(), Pipeline(STAGES)(wave.detach().float().cpu().numpy()), atol=2e-3)


TAKE_TENSORS = {
    "call": lambda x: Pipeline(STAGES)(x[0]),
    "stream": lambda x: Pipeline(STAGES).stream().push(x[0]),
    "from_padded": from_padded,
    "to_padded": lambda x: to_padded(list(x)),
    "layer": Frontend(Pipeline(STAGES)),
    "operation": ops.layer_norm,
}


@pytest.mark.parametrize("way", TAKE_TENSORS)
def test_a_gradient_is_never_dropped_without_a_word(way):
    waves = torch.zeros(2, 800, requires_grad=True)
    with pytest.raises(OptionError, match=r"detach\(\)"):
        TAKE_TENSORS[way](waves)
    with torch.no_grad():
        TAKE_TENSORS[way](waves)


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_work_is_ordered_on_the_callers_stream(place):
    frontend, (batch, lengths) = Frontend(Pipeline(STAGES)), padded(place)
    expected, late, lengths = frontend(batch, lengths)[0], torch.zeros_like(batch), lengths.cpu()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # Work on any other stream would find `late` still zero.
        late.copy_(batch)
        result = frontend(late, lengths)[0].clone()
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_pickled_pipeline_works_in_data_loader_workers():
    pipeline, waves = Pipeline(STAGES, device="cpu"), list(map(torch.from_numpy, WAVES))
    expected = pipeline(waves)
    [results] = torch.utils.data.DataLoader(waves, 3, collate_fn=pickle.loads(pickle.dumps(pipeline)), num_workers=1)
    assert all(torch.equal(a, b) for a, b in zip(results, expected, strict=True))


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("way", ["call", "stream", "frontend", "ops"])
def test_record_stream_keeps_a_prefetchers_features_from_being_overwritten(place, way):
    pipeline = Pipeline(STAGES, device="cuda")
    compute = {
        "call": pipeline,
        "stream": lambda wave: pipeline.stream().push(wave),
        "frontend": lambda wave: Frontend(pipeline)(wave[None])[0],
        "ops": lambda wave: ops.reverse(Ragged(wave, [0, len(wave)])).data,
    }[way]
    first, second = (torch.from_numpy(speech(0.3, seed) / np.float32(32768)).to(place) for seed in (0, 1))
    prefetching, training = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(prefetching):
        expected = compute(first).cpu()
        warm = [compute(second) for _ in range(16)]  # Growing a memory pool would wait for the whole card.
        del warm
        features = compute(first)
    with torch.cuda.stream(training):
        consumed = torch.empty_like(features)
        training.wait_stream(prefetching)
        features.record_stream(training)
        torch.cuda._sleep(10**9)
        consumed.copy_(features)
    address = features.data_ptr()
    del features
    with torch.cuda.stream(prefetching):
        later = [compute(second) for _ in range(8)]
    still_reading = not training.query()
    torch.cuda.synchronize()
    assert torch.equal(consumed.cpu(), expected)
    assert not still_reading or address not in [tensor.data_ptr() for tensor in later]


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_results_lie_in_pytorchs_memory_and_cupy_keeps_its_own_allocator(place):
    pipeline, wave = Pipeline(STAGES), torch.from_numpy(WAVES[0]).to(place)
    features = pipeline(wave)
    held = torch.cuda.memory_allocated()
    spare = load_cupy().empty(1 << 20)
    assert torch.cuda.memory_allocated() == held
    size = features.nbytes
    del features, spare
    assert torch.cuda.memory_allocated() <= held - size


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_cuda_means_the_gpu_that_the_rank_chose(place, monkeypatch):
    count = torch.cuda.device_count()
    monkeypatch.setattr(torch.cuda, "current_device", lambda: count)  # So that one card is enough to tell.
    with pytest.raises(RuntimeError, match=f"no GPU cuda:{count}"):
        Pipeline(STAGES, device="cuda")(WAVES[0])


def test_stages_in_place_of_a_pipeline_get_advice():
    with pytest.raises(ValueError, match="put stages into Pipeline"):
        Frontend([Fbank()])


def stats(mean):
    """Of a corpus so large that float32 would round them, and float16 overflow."""
    return np.array([[mean] * 23 + [1.0], [mean**2 + 4] * 23 + [0.0]]) * (10**9 + 1)


def normalising(mean):
    return Frontend(Pipeline([Fbank(dither=0), Paste(Cmvn(stats=stats(mean)), OnlineCmvn(global_stats=stats(mean)))]))


def test_a_channel_axis_is_taken_if_it_has_one_channel():
    frontend, (batch, lengths) = Frontend(Pipeline(STAGES)), padded("cpu")
    for shaped in (batch[:, None], batch[..., None]):
        assert torch.equal(frontend(shaped, lengths)[0], frontend(batch, lengths)[0])
    with pytest.raises(ValueError, match=r"not \(3, 2, 4800\); choose one channel"):
        frontend(torch.stack([batch, batch], 1), lengths)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_the_features_and_leaves_the_statistics(place, dtype):
    dtype, frontend = getattr(torch, dtype), normalising(9.0)
    expected = frontend(*padded(place))[0].to(dtype)
    for half in (Frontend(frontend.pipeline, dtype=dtype), torch.nn.Sequential(frontend).to(place, dtype)[0]):
        features, frames = half(*padded(place))
        assert (features.dtype, frames.dtype) == (dtype, torch.int64)
        assert torch.equal(features, expected)
        assert [value.tolist() for value in half.state_dict().values()] == [stats(9.0).tolist()] * 2
    assert {buffer.device.type for buffer in frontend.buffers()} == {place}


def test_statistics_travel_in_the_state_dict():
    trained, fresh = (torch.nn.ModuleDict({"frontend": normalising(mean)}) for mean in (9.0, 1.0))
    torch.save(trained.state_dict(), "model.pt")
    fresh.load_state_dict(torch.load("model.pt", weights_only=True))
    assert torch.equal(fresh.frontend(*padded("cpu"))[0], trained.frontend(*padded("cpu"))[0])
    assert fresh.frontend.pipeline.fingerprint == trained.frontend.pipeline.fingerprint


def test_a_checkpoint_supplies_statistics_that_the_pipeline_lacks():
    trained, fresh = (Frontend(Pipeline([STAGES[0], OnlineCmvn(global_stats=s)])) for s in (stats(9.0), None))
    assert list(trained.state_dict()) == ["stage1_global_stats"]
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(*padded("cpu"))[0], trained(*padded("cpu"))[0])
    with pytest.raises(RuntimeError, match=r"Unexpected key.*stage1_global_stats"):
        Frontend(Pipeline(STAGES[:1])).load_state_dict(trained.state_dict())


def test_checkpoints_and_pickles_of_the_first_release_load():
    frontend = normalising(9.0)
    expected = frontend(*padded("cpu"))[0]
    frontend.load_state_dict({})
    old = Frontend.__new__(Frontend)
    old.__setstate__(vars(torch.nn.Module()) | {"pipeline": frontend.pipeline, "padding_value": 0.0})
    for module in (frontend, old, copy.deepcopy(frontend)):
        assert torch.equal(module(*padded("cpu"))[0], expected)


def test_one_compiled_graph_serves_every_length_and_key(place):
    frontend = Frontend(Pipeline([Fbank(), Stack(frames=2, step=2), OnlineCmvn()]), padding_value=-7)
    layer, graphs = torch.nn.Conv1d(46, 4, 3).to(place), []

    def model(batch, lengths, keys):
        features, frames = frontend(batch, lengths, keys)
        return layer(features.transpose(1, 2)), frames

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for width in (4800, 4000, 3333):
        batch, lengths = padded(place)
        arguments = batch[:, :width].clone(), lengths.clamp(max=width), torch.arange(3) + width
        for ours, expected in zip(compiled(*arguments), model(*arguments), strict=True):
            assert torch.equal(ours, expected)
    assert len(graphs) == 1
    compiled(*arguments)[0].sum().backward()
    assert layer.weight.grad.abs().sum() > 0


def test_a_compiled_frontend_has_room_for_the_last_frame_of_pitch():
    frontend, batch = Frontend(Pipeline([Pitch(snip_edges=False)])), torch.rand(1, 2997) - 0.5
    features, frames = torch.compile(frontend, fullgraph=True, backend="eager")(batch)
    assert torch.equal(features[:, : frames[0]], frontend(batch)[0])


def test_a_compiled_frontend_takes_names_as_keys_and_follows_a_checkpoint():
    frontend, batch = Frontend(Pipeline([Fbank(), Cmvn(stats=stats(1.0))]), dtype=torch.bfloat16), padded("cpu")
    compiled = torch.compile(frontend, fullgraph=True, backend="eager")
    before = compiled(*batch, ["a", "b", "c"])[0]
    assert torch.equal(before, frontend(*batch, ["a", "b", "c"])[0])
    frontend.load_state_dict({"stage1_stats": torch.tensor(stats(9.0))})
    after = compiled(*batch, ["a", "b", "c"])[0]
    assert torch.equal(after, frontend(*batch, ["a", "b", "c"])[0])
    assert not torch.equal(after, before)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda name=name: Pipeline.load(name) for name in ("icefall", "wespeaker", "whisper")),
        lambda: Pipeline(
            [Paste([Fbank(snip_edges=False), Stack(frames=3, step=3)], [Fbank(snip_edges=False), Stack(step=3)])]
        ),
        lambda: Pipeline([Fbank(), AppendPitch()]),
    ],
)
def test_a_compiled_frontend_pads_to_the_frames_of_the_batchs_width(make):
    frontend = Frontend(make())
    for width in (0, 399, 1040, 1119, 1120, 4321):
        batch = torch.from_numpy(WAVES[0][None, :width])
        torch.compiler.reset()
        assert torch.equal(torch.compile(frontend, fullgraph=True, backend="eager")(batch)[0], frontend(batch)[0])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_draws_afresh_in_training_and_not_in_evaluation(place, compiled):
    plain = [Pad(seconds=0.1), Fbank(dither=0)]
    layer = Frontend(Pipeline([Speed(factor=[0.9, 1.1]), Volume(), *plain, SpecAugment()]))
    call, (batch, lengths) = torch.compile(layer, fullgraph=True, backend="eager") if compiled else layer, padded(place)
    for keys in None, torch.arange(3):
        torch.manual_seed(1)
        first, second = call(batch, lengths, keys)[0], call(batch, lengths, keys)[0]
        torch.manual_seed(1)
        assert torch.equal(call(batch, lengths, keys)[0], first)
        assert not torch.equal(first, second)
    layer.eval()
    assert torch.equal(call(batch, lengths)[0], Frontend(Pipeline(plain))(batch, lengths)[0])


@pytest.mark.parametrize(
    "stages", [[], [Pad(seconds=0.1), Speed(factor=2)], [Fbank()], [Pitch()], [Fbank(), AppendPitch()]]
)
def test_a_layer_never_reads_the_padding(place, stages):
    pipeline, (batch, lengths) = Pipeline(stages), padded(place)
    batch[torch.arange(batch.shape[1], device=place) >= lengths[:, None]] = torch.nan
    found, wanted = (
        Frontend(pipeline, padding_value=7)(batch, lengths),
        to_padded(pipeline(from_padded(batch, lengths)), 7),
    )
    assert all(map(torch.equal, found, wanted))


def test_a_layer_that_resamples_needs_the_rate(place):
    pipeline = Pipeline(STAGES, resample=True)
    with pytest.raises(OptionError, match="sample_rate="):
        Frontend(pipeline)
    assert Frontend(pipeline, sample_rate=8000)(*padded(place))[1].tolist() == [58, 0, 38]
