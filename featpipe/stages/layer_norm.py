from featpipe.backends.reference import layer_norm as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.weights import WeightedStage


class LayerNorm(WeightedStage):
    """Bring each frame to zero mean and unit variance, then apply `weight` and `bias` if the weights have them."""

    name = "layer-norm"
    tensor_names = "weight|bias"
    first_tensor = "weight"

    eps: float = option(1e-5, "Added to the variance.", low=0)

    def check(self) -> None:
        if self.prefix and self.weights is None:
            raise OptionError("layer-norm has a --prefix, but no --weights to look for it in")

    def check_tensors(self) -> None:
        [dim] = self.tensor(max(self.weights.value), "dim").shape
        self.tensor(min(self.weights.value), dim)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        tensors = self.weights.value if self.weights else {}
        for name, tensor in tensors.items():
            self.check_dim(name, len(tensor), signal.dim)
        step = Step(operation.LayerNorm(tensors.get("weight"), tensors.get("bias"), self.eps), signal)
        step.needs_finite = True
        return [step]
