"""Online i-vectors of features."""

from featpipe.cli.command import Call, command
from featpipe.cli.tools.staged import run_stages
from featpipe.common.options import Options, option
from featpipe.io.corpora.kaldi import Reordered
from featpipe.io.corpora.settings import ReadingOptions
from featpipe.io.corpora.source import Listing, Reading, Source, Unlisted
from featpipe.io.corpora.weighted import WeightsAsColumn
from featpipe.io.rows import Rows
from featpipe.io.tables.speakers import read_spk2utt
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.task import Task
from featpipe.stages.ivector import Ivector


class FrameWeights(Options):
    frame_weights_rspecifier: str = option("", "A vector for each utterance, such as vad.scp, that weighs its frames.")
    length_tolerance: int = option(0, "Frames by which that vector may differ; a missing weight is 0.", low=0)

    def check_weights(self, weights: Rows, frames: int) -> None:
        if abs(weights.shape[0] - frames) > self.length_tolerance:
            raise Unlisted(f"it has {frames} frames and {weights.shape[0]} weights; see --length-tolerance")
        if not all((piece >= 0).all() for piece in weights.pieces()):
            raise Unlisted("a weight is negative or a NaN")


class _WeightedIvector(Ivector):
    weighted = True


@command(
    "SPK2UTT-RSPECIFIER FEATS-RSPECIFIER IVECTORS-WSPECIFIER",
    "ivector",
    FrameWeights,
    JobOptions,
    example="--config=ivector_extractor.conf ark:spk2utt scp:feats.scp ark:ivectors.ark",
)
def ivector_extract_online2(call: Call) -> int:
    """Extract an i-vector for every --ivector-period frames, as a live decoder does.

    The features are not normalised. Utterances are taken in the order of SPK2UTT, and each starts from what its
    speaker's earlier ones have shown.
    """
    stage, weights, spk2utt = call.stage("ivector"), call[FrameWeights], call.args[0]
    if not weights.frame_weights_rspecifier:
        return run_stages(call, [stage], spk2utt=spk2utt, speaker_order=True, skip_empty=True)

    def make_source(job: Job, task: Task) -> Source:
        return _WeightedBySpeaker(job, task.source, spk2utt, weights)

    stage = _WeightedIvector(**vars(stage))  # The source names the speakers, so that a pipe of them is read only once.
    reading = ReadingOptions(speaker_field="spk2utt")
    return run_stages(call, [stage], make_source=make_source, reading=reading, skip_empty=True)


class _WeightedBySpeaker(WeightsAsColumn):
    """The weighted features in their speakers' order."""

    def __init__(self, job: Job, rspecifier: str, spk2utt: str, options: FrameWeights) -> None:
        allowed = job.options.allow_commands
        self._speaker_of = read_spk2utt(spk2utt, allow_commands=allowed, threads=job.options.threads)
        table = job.lookup(options.frame_weights_rspecifier, "vector")
        features = Reordered(rspecifier, Reading("matrix", allowed), self._speaker_of)
        super().__init__(features, table, options.check_weights)

    def take(self, count: int, nbytes: int) -> Listing | None:
        if listing := super().take(count, nbytes):
            listing.speakers = self._speaker_of.get_many(listing.keys)
        return listing
