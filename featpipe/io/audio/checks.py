"""Decides whether a recording is used: one that is damaged, and one with several channels.

`as_kaldi` is for a tool with a name of Kaldi's that is not strict. On 16-bit WAV it then does as Kaldi does, which is
to warn and go on.
"""

from typing import Any

from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.io.audio import channels
from featpipe.io.audio.recording import DamagedAudio, Recording, UnusableAudio
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.rows import Rows

_ADVICE = "--allow-damaged=true uses what there is"
_LEAST_PATCH = 1024  # Samples


def accepted(rows: Rows, *, allow_damaged: bool = False, as_kaldi: bool = False) -> Rows:
    """All the channels of a recording, ready to be read. Raises DataError if it is not whole, unless that is allowed.

    Damage inside FLAC shows only when that part is read. Then the read raises, or gives silence if damage is allowed.
    """
    recording = Recording.of(rows)
    if recording.flaw:
        report_flaw(recording.flaw, allow_damaged=allow_damaged, as_kaldi=as_kaldi, kaldi_reads=recording.kaldi_reads)
    readable = Recording(recording.samples, is_lossy=recording.is_lossy)
    return _Accepted(readable, allow_damaged, has_warned=bool(recording.flaw))


def report_flaw(flaw: str, *, allow_damaged: bool, as_kaldi: bool = False, kaldi_reads: bool = False) -> None:
    """Raise, or warn if the recording may be used all the same."""
    if not (allow_damaged or (as_kaldi and kaldi_reads)):
        raise (UnusableAudio if kaldi_reads else DamagedAudio)(f"{flaw}; {_ADVICE}")
    messages.warn(f"{flaw}; what there is of it is used", topic="damaged audio")


def checked_mono(rows: Rows, key: str, options: AudioOptions, *, as_kaldi: bool = False) -> Rows:
    """The one channel of a recording that a pipeline takes. Raises DataError, and so may reading it."""
    whole = accepted(rows, allow_damaged=options.allow_damaged, as_kaldi=as_kaldi)
    count, recording = whole.shape[1], Recording.of(rows)
    is_unchosen = count > 1 and options.channel < 0 and not options.downmix
    if is_unchosen and not channels.are_equal(whole, is_lossy=recording.is_lossy):
        if not (as_kaldi and recording.kaldi_reads):
            raise UnusableAudio(f"it has {count} channels or tracks that differ; {channels.ADVICE}")
        text = f"{key} has {count} channels and the first is used; choose with --channel"
        messages.warn(text, topic="audio with several channels")
    return channels.chosen(whole, options)


class _Accepted(Rows):
    def __init__(self, whole: Rows, allow_damaged: bool, *, has_warned: bool) -> None:
        self._whole, self._allow_damaged, self._has_warned = whole, allow_damaged, has_warned
        self.shape, self.dtype, self.rate = whole.shape, whole.dtype, whole.rate

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        try:
            self._whole.read_into(out, start)
        except DamagedAudio as damage:
            if not self._has_warned or not self._allow_damaged:
                report_flaw(damage.cause, allow_damaged=self._allow_damaged)
                self._has_warned = True
            if len(out) <= _LEAST_PATCH:
                out[...] = 0  # Silence keeps later samples at their times.
            else:
                half = len(out) // 2
                self.read_into(out[:half], start)
                self.read_into(out[half:], start + half)

    def close(self) -> None:
        self._whole.close()
