"""What a job is asked to do."""

from typing import TYPE_CHECKING, Any, NamedTuple

from featpipe.io.corpora.settings import ReadingOptions

if TYPE_CHECKING:
    from featpipe.execution.program import Program
    from featpipe.io.audio.settings import AudioOptions


class Task(NamedTuple):
    """Utterances to matrices. An empty name means that there is no such input or output.

    The defaults are those of Kaldi's tools. A field that changes the results belongs in `resume/digests.py` too.
    """

    program: "Program | None"  # With none, matrices are copied.
    source: str  # An rspecifier or, with `any_corpus`, any INPUT of `run`
    sink: str = ""  # A wspecifier
    more_sources: tuple[str, ...] = ()  # With `any_corpus`: the inputs that follow it
    source_kind: str = ""  # As TableReader takes it; by default, what the program takes
    sink_kind: Any = "matrix"  # As TableWriter takes it
    audio: "AudioOptions | None" = None  # A task that reads audio must have them.
    reading: ReadingOptions = ReadingOptions()
    segments: str = ""
    utt2spk: str = ""
    spk2utt: str = ""
    speaker_order: bool = False  # Take the utterances that `spk2utt` lists, in its order.
    min_duration: float = 0.0  # Seconds
    epoch: int = 0  # It varies what the stages draw.
    any_corpus: bool = False  # The source may be a folder, a manifest or shards, and not only a table.
    skip_unreadable: bool = False  # Otherwise an utterance that cannot be read ends the job, unless the table has `p`.
    as_kaldi: bool = True  # Unless the job is strict, use cut-off WAV, the first channel and repeated keys, and warn.
    clear_saved_work: bool = False  # On success, delete what an interrupted job with --resume kept of this output.
    skip_empty: bool = False  # Skip an utterance that yields no rows.
    guarded: bool = True  # Skip features with a NaN, even if no stage takes statistics of them.
    compression: int | None = None  # Kaldi's method
    shards: int = 0  # With any, JOB in the archive's name becomes 1, 2, ...
    only_shard: int | None = None  # Do only the utterances of this shard.
    num_frames: str = ""
    utt2dur: str = ""
    stats: str = ""
    fields: tuple[tuple[str, str], ...] = ()  # The corpus's fields that are written, each with its wspecifier
    key_prefix: str = ""  # Put before each key of every output
    resume: bool = False
    progress: bool = False  # Whether a terminal gets a progress bar

    @property
    def sources(self) -> tuple[str, ...]:
        return self.source, *self.more_sources

    def output_keys(self, keys: list[str]) -> list[str]:
        return [self.key_prefix + key for key in keys] if self.key_prefix else keys

    @property
    def kind(self) -> str:
        return self.source_kind or ("audio" if self.sample_rate else "matrix")

    @property
    def sample_rate(self) -> float:
        """That of the first stage, or 0 if it takes features."""
        return self.program.sample_rate if self.program else 0
