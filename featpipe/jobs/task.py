"""What a job is asked to do."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from featpipe.execution.program import Program
    from featpipe.io.audio.samples import Coding


class Task(NamedTuple):
    """Utterances to matrices. An empty name means that there is no such input or output."""

    program: "Program | None"  # With none, matrices are copied.
    source: str  # An rspecifier or, if `lenient`, any corpus
    sink: str = ""  # A wspecifier
    source_kind: str = ""  # As TableReader takes it; by default, what the program takes
    sink_kind: Any = "matrix"  # As TableWriter takes it
    segments: str = ""
    utt2spk: str = ""
    spk2utt: str = ""
    speaker_field: str = ""
    speaker_order: bool = False  # Take the utterances that `spk2utt` lists, in its order.
    recursive: bool = False
    path_keys: bool = False
    raw: "Coding | None" = None
    channel: int = -1  # -1 takes the first, with a warning if there are more.
    downmix: bool = False
    min_duration: float = 0.0  # Seconds
    lenient: bool = False  # As `run` is: it takes any corpus, skips unreadable utterances, and clears old journals.
    skip_empty: bool = False  # Skip an utterance that yields no rows.
    guarded: bool = True  # Skip features with a NaN, even if no stage takes statistics of them.
    compression: int | None = None  # Kaldi's method
    shards: int = 0  # With any, JOB in the archive's name becomes 1, 2, ...
    only_shard: int | None = None  # Do only the utterances of this shard.
    num_frames: str = ""
    utt2dur: str = ""
    stats: str = ""
    resume: bool = False
    progress: bool = False  # Whether a terminal gets a progress bar

    @property
    def kind(self) -> str:
        return self.source_kind or ("audio" if self.program and self.program.sample_rate else "matrix")
