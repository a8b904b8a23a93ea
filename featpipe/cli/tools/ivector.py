"""Online i-vectors of features."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.staged import run_stages
from featpipe.common.options import Options, option
from featpipe.io.corpora.settings import Reading, ReadingOptions
from featpipe.io.corpora.source import EntrySource, Source, Unlisted
from featpipe.io.listing import Listing
from featpipe.io.rows import ArrayRows, Rows
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.speakers import read_spk2utt
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.task import Task
from featpipe.stages.ivector import Ivector


class FrameWeights(Options):
    frame_weights_rspecifier: str = option("", "A vector for each utterance, such as vad.scp, that weighs its frames.")
    length_tolerance: int = option(0, "Frames by which that vector may differ; a missing weight is 0.", low=0)

    def appended(self, entry: Entry, weights: NDArray[Any]) -> Rows:
        """The entry's features, with each frame's weight as one more column."""
        feats = entry.value()
        if len(feats) and abs(len(weights) - len(feats)) > self.length_tolerance:
            raise Unlisted(f"it has {len(feats)} frames and {len(weights)} weights; see --length-tolerance")
        if len(feats) and not (weights >= 0).all():
            raise Unlisted("a weight is negative or a NaN")
        column = np.zeros(len(feats), np.float32)
        column[: len(weights)] = weights[: len(feats)]
        return ArrayRows(np.column_stack([feats, column]))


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


class _WeightedBySpeaker(EntrySource):
    """The weighted features in their speakers' order."""

    def __init__(self, job: Job, rspecifier: str, spk2utt: str, options: FrameWeights) -> None:
        self._speaker_of = read_spk2utt(spk2utt, allow_commands=job.options.allow_commands)
        feats_table = job.lookup(rspecifier, "matrix", whole=True)
        weights_table = job.lookup(options.frame_weights_rspecifier, "vector", whole=True)

        def entry_of(key: str) -> Entry:
            feats, weights = feats_table.entry(key), weights_table.get(key)
            if feats is None or weights is None:
                lacking = weights_table if feats else feats_table
                return Entry(key, rspecifier, Unlisted(f"{lacking.name} has no entry for {key}"))
            return Entry(key, feats.where, functools.partial(options.appended, feats, weights), nbytes=feats.nbytes)

        super().__init__(rspecifier, Reading("matrix"), map(entry_of, self._speaker_of), feats_table.ready)

    def take(self, count: int, nbytes: int) -> Listing | None:
        if listing := super().take(count, nbytes):
            listing.speakers = list(map(self._speaker_of.get, listing.keys))
        return listing
