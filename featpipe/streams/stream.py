"""One live stream."""

import os
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import NUMPY, Origin, origin_of
from featpipe.errors import DataError, OptionError
from featpipe.execution.program import DEFAULT_KEY, HasProgram, program_of
from featpipe.streams import cmvn, saved
from featpipe.streams.group import StreamGroup

_SLOT = np.array([0])


class Stream:
    """A new stream, or with `state` the one that `save` recorded.

    `key` decides draws and dither; `speaker`, or else `key`, selects from the stages' tables. The stages that adapt
    start from `speaker_state`, as that method gave it. Online CMVN alone may instead start from `speaker_stats`
    (Kaldi's statistics, or a file's name) or from `cmvn_state` (a file of Kaldi's <OnlineCmvnState>).
    """

    def __init__(
        self,
        pipeline: HasProgram,
        *,
        key: str | None = None,
        speaker: Hashable = None,
        speaker_state: bytes | None = None,
        speaker_stats: Any = None,
        cmvn_state: str | os.PathLike[str] | None = None,
        state: bytes | None = None,
        sample_rate: float | None = None,
    ) -> None:
        if sum(start is not None for start in (speaker_state, speaker_stats, cmvn_state, state)) > 1:
            raise OptionError("a stream starts from just one of speaker_state, speaker_stats, cmvn_state and state")
        self._program = program = program_of(pipeline)
        stored = None if state is None else saved.unpack(program, state)
        if stored and sample_rate is None:
            sample_rate = stored[0].signal.rate or None
        kind = saved.StreamKind(program.signal_of(np.empty((0, 0)), sample_rate), None)
        self._group = StreamGroup(program, program.backend_for(NUMPY), 1, kind)
        self._origin, self._finished = NUMPY, False
        if stored:
            self._group.load(0, *stored)
        elif cmvn_state is not None:
            from featpipe.streams.kaldi_state import open_from_cmvn_state

            open_from_cmvn_state(
                self._group, 0, os.fspath(cmvn_state), key=DEFAULT_KEY if key is None else key, speaker=speaker
            )
        else:
            keys = None if key is None else [key]
            states = None if speaker_state is None else [speaker_state]
            self._group.open(_SLOT, keys=keys, speakers=[speaker], speaker_stats=[speaker_stats], speaker_state=states)

    def push(self, chunk: Any) -> Any:
        """The frames that `chunk` determines. After a NaN, this call and each later one raise ValueError."""
        return self._advance(chunk, origin_of(chunk), False)

    def finish(self) -> Any:
        """End the stream, and get the frames that only its end determines."""
        nothing = np.empty(0 if self._program.sample_rate else (0, 0), np.float32)
        frames = self._advance(nothing, self._origin, True)
        self._finished = True
        return frames

    def save(self) -> bytes:
        """The whole state, for `pipeline.stream(state=...)` in any process and on any device."""
        self._check_live()
        return self._group.save(0)

    def freeze(self) -> None:
        """From here on, keep online CMVN's present mean and variance."""
        self._check_live()
        cmvn.freeze(self._group.slots, self._program.online_cmvn("freeze")[0], _SLOT)

    def speaker_state(self) -> bytes:
        """All that the pipeline has learnt of the speaker, this stream included, to start their next one with."""
        return self._group.speaker_state(_SLOT)[0]

    def speaker_stats(self) -> NDArray[np.float64]:
        """Kaldi's statistics of the speaker, this stream included, to start their next one with."""
        return cmvn.speaker_stats(self._group.slots, self._program.online_cmvn("speaker_stats")[0], _SLOT)[0]

    def write_cmvn_state(self, name: str | os.PathLike[str], *, binary: bool = True) -> None:
        """Write the speaker's, the global and any frozen statistics as Kaldi's <OnlineCmvnState>."""
        from featpipe.streams.kaldi_state import write_cmvn_state_of

        write_cmvn_state_of(self._group, 0, os.fspath(name), binary=binary)

    def _advance(self, chunk: Any, origin: Origin, last: bool) -> Any:
        self._check_live()
        backend = self._group.backend
        with origin.ordered():
            data, gain = self._program.prepare_packet(chunk if last else origin.unwrap(chunk))
            with backend.active():
                result = self._group.advance(backend.upload(data), gain, 0, len(data), last)
            self._origin = origin
            if result.flags.item(0):
                self._finished = last
                raise DataError(f"the stream cannot be used: {result.reason(0)}")
            return origin.wrap(result.data)

    def _check_live(self) -> None:
        if self._finished:
            raise OptionError("the stream has finished; make a new one")
