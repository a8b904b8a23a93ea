"""A manifest's spans, by the batch loader and by the slow path alike."""

from pathlib import Path

import numpy as np
import pytest
from loading import assert_same, files, loaded, slowly
from recordings import encoded, ramp

from featpipe.backends import get_backend
from featpipe.errors import DataError
from featpipe.io.audio.loader import AudioLoader
from featpipe.io.audio.segments import SegmentRules, SharedRecording, cut
from featpipe.io.formats.segments import SPAN_SAMPLES, SPAN_SECONDS, Segment
from featpipe.io.formats.values import Opener
from featpipe.io.tables.reader import Entry

WHOLE = slice(None)
SPANS = {  # Of a file of 3 s at 8 kHz: what each gives, and what it gives if the file is lossy
    (1, 2, SPAN_SECONDS): [slice(8000, 16000)] * 2,
    (8001, 8003, SPAN_SAMPLES): [slice(8001, 8003)] * 2,
    (0.01, -1, SPAN_SECONDS): [slice(80, None)] * 2,
    (0, -1, SPAN_SECONDS): [WHOLE] * 2,
    (0, 2.95, SPAN_SECONDS): [WHOLE] * 2,
    (0, 23700, SPAN_SAMPLES): [WHOLE] * 2,
    (70, 73.04, SPAN_SECONDS): [WHOLE] * 2,
    (0, 2.9, SPAN_SECONDS): [slice(23200), WHOLE],
    (0, 2.8, SPAN_SECONDS): [slice(22400)] * 2,
    (0, 3.5, SPAN_SECONDS): [WHOLE] * 2,
    (2, 3.5, SPAN_SECONDS): [slice(16000, None)] * 2,
    (2, 3.51, SPAN_SECONDS): [None] * 2,
    (3.1, 3.3, SPAN_SECONDS): [None] * 2,
    (4, -1, SPAN_SECONDS): [None] * 2,
}


@pytest.mark.parametrize("encoding", [("WAV",), ("FLAC",), ("MP3",), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_a_span_is_followed_unless_it_is_as_long_as_the_file_or_ends_far_past_it(device, encoding):
    Path("a").write_bytes(content := encoded(ramp(24000) // 2, *encoding, rate=8000))
    is_lossy, samples = encoding[0] in ("MP3", "OGG"), slowly(content)[:, 0]
    parts = [outcomes[is_lossy] for outcomes in SPANS.values()]
    recording = SharedRecording(Entry("a", "", lambda: Opener("audio", allow_commands=False)("a")))
    for (start, end, kind), part in zip(SPANS, parts, strict=True):
        arguments = recording, Segment("key", "a", start, end, -1, kind), SegmentRules(), True
        if part:
            np.testing.assert_array_equal(cut(*arguments).read()[:, 0], samples[part])
        else:
            with pytest.raises(DataError, match="--spans=false"):
                cut(*arguments)

    listing = files(["a"] * len(SPANS), [(start, end, -1, kind) for start, end, kind in SPANS])
    is_ogg = encoding[0] == "OGG"
    is_native = [part == WHOLE or (part and not is_ogg) for part in parts]
    assert_same(loaded(device, listing), [samples[x] if y else None for x, y in zip(parts, is_native, strict=True)])
    measures = AudioLoader(get_backend("cpu"), max_samples=1).measure(listing)
    assert measures.tolist() == [
        [len(samples[part]), 8000, -1 if is_ogg else part.start or 0] if part else [0, 0, 0] for part in parts
    ]
