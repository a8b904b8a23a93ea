"""Tensors go in and come out. The results are checked against PyTorch in the other files, without it."""

import pytest

from featpipe import Ragged, ops

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("device", [None, "reference"])
def test_a_module_s_parameters_normalise_a_tensor_in_place(place, device):
    module, x = torch.nn.LayerNorm(12).to(place), torch.randn(3, 5, 12, device=place)
    torch.nn.init.normal_(module.weight)
    expected = module(x)
    with torch.no_grad():
        assert ops.layer_norm(x, module.weight, module.bias, out=x, device=device) is x
    torch.testing.assert_close(x, expected)


def test_bfloat16_can_be_read_but_not_written(place):
    x = torch.randn(3, 12, device=place).bfloat16()
    torch.testing.assert_close(ops.layer_norm(x), torch.nn.functional.layer_norm(x.float(), (12,)))
    with pytest.raises(ValueError, match=r"out must be float32 .* not torch\.bfloat16"):
        ops.layer_norm(x, out=x)


@pytest.mark.gpu
def test_work_is_queued_behind_that_on_the_caller_s_stream():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(4096, 4096, device="cuda")
        ops.layer_norm(x)  # Compiling would let the stream catch up.
        x = x @ x
        torch.testing.assert_close(ops.layer_norm(x), torch.nn.functional.layer_norm(x, (4096,)))


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "int64"])
def test_reverse_keeps_the_type_of_a_tensor(place, dtype):
    x = torch.randint(3, (9, 2), device=place).to(getattr(torch, dtype))
    torch.testing.assert_close(ops.reverse(Ragged(x, [0, 9])).data, x.flip(0))


def test_gru_takes_a_state_dict_and_gives_what_the_module_does(place):
    module = torch.nn.GRU(4, 6, 2, batch_first=True, bidirectional=True)
    x, first = torch.randn(3, 7, 4), torch.randn(4, 3, 6)
    expected = [tensor.to(place) for tensor in module(x, first)]
    torch.testing.assert_close(ops.gru(x.to(place), module.to(place).state_dict(), first.to(place)), expected)
