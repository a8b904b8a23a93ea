import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array, namespace
from featpipe.backends.base import Backend, Chunks, Kernel
from featpipe.backends.reference.spectral import Bank, Spectral
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import NEVER, WHOLE, Timing
from featpipe.options import option
from featpipe.stages.base import Stage
from featpipe.stages.framing import resampling_steps, window_function
from featpipe.stages.mel import triangles

RATE, FRAME, SHIFT = 16000, 400, 160
# Frames are centred, so the first needs the sample at FRAME // 2 for its mirror. Whisper drops the last one.
FRAMES = Timing.framed(FRAME // 2 + 1, SHIFT, first_at_end=SHIFT)
POWER_FLOOR = 1e-10
DECADE = math.log(10)
# Slaney's mel scale is linear up to 1000 Hz, which is 15 mel, and then gains 27 mel for each factor of 6.4.
KNEE_HERTZ, KNEE_MEL, LOG_STEP = 1000, 15, math.log(6.4) / 27


class Whisper(Stage):
    """Whisper's log-mel spectrogram. Its floor follows the loudest value, so it needs the whole utterance."""

    name = "whisper"

    num_mel_bins: int = option(80, "Number of mel filters: 128 for large-v3 and turbo.", low=3, high=FRAME // 2)
    allow_downsample: bool = option(False, "Resample audio whose rate is above 16 kHz.")
    allow_upsample: bool = option(False, "Resample audio whose rate is below 16 kHz.")

    @property
    def input_rate(self) -> float:
        return RATE

    @property
    def timing(self) -> Timing:
        return FRAMES._replace(hold=NEVER)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        spec = Spectral(
            frame_shift=SHIFT,
            first_sample=-FRAME // 2,
            repeat_edge=False,
            scale=1 / 32768,
            dither=0,
            remove_dc_offset=False,
            preemphasis=0,
            window=window_function("hanning", FRAME + 1, 0)[:-1],  # Periodic
            fft_size=FRAME,
            use_power=True,
            bank=slaney_bank(self.num_mel_bins),
            log_floor=POWER_FLOOR,
            dct=None,
            first_column=0,
            energy_column=-1,
            raw_energy=False,
            energy_floor=0,
        )
        output = Signal(self.num_mel_bins)
        return [
            *resampling_steps(signal.rate, RATE, self.allow_downsample, self.allow_upsample),
            Step(spec, output, timing=FRAMES, history=FRAME),
            _BelowPeak(None, output, timing=WHOLE),
        ]


def slaney_bank(count: int) -> Bank:
    """Triangles of equal area, from 0 Hz to the Nyquist frequency."""
    mels = np.linspace(0, KNEE_MEL + math.log(RATE / 2 / KNEE_HERTZ) / LOG_STEP, count + 2)
    corners = KNEE_HERTZ * np.where(mels < KNEE_MEL, mels / KNEE_MEL, np.exp(LOG_STEP * (mels - KNEE_MEL)))
    return triangles(corners, np.linspace(0, RATE / 2, FRAME // 2 + 1), 2 / (corners[2:] - corners[:-2]))


class _BelowPeak(Step):
    """From natural logarithms to (max(log10, the utterance's peak - 8) + 4) / 4, for NumPy and CuPy alike.

    A piece of a long utterance is given the peak as its own value.
    """

    def bind(self, backend: Backend) -> Kernel:
        def clamp(chunks: Chunks, out: Array) -> None:
            if not len(out):
                return
            if chunks.utterance_params is None:
                sizes = chunks.sizes
                floors = backend.upload(np.repeat(_peaks(backend, chunks.data, sizes[sizes > 0]), sizes[sizes > 0]))
            else:
                floors = chunks.utterance_params
            namespace(out).maximum(chunks.data, floors[:, None] - np.float32(8 * DECADE), out=out)
            out *= np.float32(1 / (4 * DECADE))
            out += np.float32(1)

        return clamp

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array]]:
        pieces = [slice(start, start + tape.piece) for start in range(0, len(tape), tape.piece)]
        peak = np.array([max((float(tape[piece].max()) for piece in pieces), default=0)], np.float32)
        for piece in pieces:
            yield tape[piece], backend.upload(peak)


def _peaks(backend: Backend, rows: Array, sizes: NDArray[np.int64]) -> NDArray[np.float32]:
    # A GPU first reduces each row, so that little comes to the host; NumPy is quicker over long runs.
    values = rows if backend.on_host else backend.download(rows.max(axis=1, keepdims=True))
    return np.maximum.reduceat(values.ravel(), (sizes.cumsum() - sizes) * values.shape[1])
