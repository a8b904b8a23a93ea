"""The names of Kaldi's GPU programs: the same tools, with the GPU for their device."""

from featpipe.cli.command import Command, FlagSet
from featpipe.cli.flags import Flags
from featpipe.cli.tools.cmvn import apply_cmvn_online
from featpipe.cli.tools.features import compute_fbank_feats, compute_mfcc_feats
from featpipe.common.options import Options, option
from featpipe.jobs.settings import JobOptions

IGNORED = "Accepted for Kaldi's sake; it changes nothing."


class OnGpu(JobOptions):
    device: str = option("cuda", "cuda, cuda:N, or any other device. $FEATPIPE_DEVICE does not apply.")


class Batching(Options):
    num_channels: int = option(50, IGNORED)
    batch_size: int = option(10, IGNORED)
    chunk_length: int = option(10000, IGNORED)
    cuda_use_tensor_cores: bool = option(False, IGNORED)
    cuda_use_tf32_compute: bool = option(False, IGNORED)
    cuda_cache_memory: bool = option(True, IGNORED)
    cuda_memory_proportion: float = option(0.5, IGNORED)


class Coarsening(Options):
    stats_coarsening_factor: int = option(1, "Accepted for Kaldi's sake; the statistics are always exact.")


def on_gpu(tool: Command, name: str, *more: FlagSet) -> Command:
    usage, sets, example = tool.declared
    sets = [OnGpu if flags is JobOptions else flags for flags in [*sets, *more]]
    return Command(name, f"{tool.name} with --device=cuda.", tool.function, usage, sets, example, stages=False)


apply_cmvn_online_cuda = on_gpu(apply_cmvn_online, "apply-cmvn-online-cuda")
apply_batched_cmvn_online_cuda = on_gpu(
    apply_cmvn_online, "apply-batched-cmvn-online-cuda", Flags(Batching, num_channels=200, batch_size=100), Coarsening
)
compute_fbank_feats_cuda = on_gpu(compute_fbank_feats, "compute-fbank-feats-cuda")
compute_mfcc_feats_cuda = on_gpu(compute_mfcc_feats, "compute-mfcc-feats-cuda")
compute_fbank_online_batched_cuda = on_gpu(compute_fbank_feats, "compute-fbank-online-batched-cuda", Batching)
compute_mfcc_online_batched_cuda = on_gpu(compute_mfcc_feats, "compute-mfcc-online-batched-cuda", Batching)
