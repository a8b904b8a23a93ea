"""The one table of field names, by which a row of JSON, CSV, Parquet or Arrow becomes an utterance.

To read another toolkit's manifest, add its names here. They match in any letter case, and the first one counts.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from featpipe.errors import DataError, OptionError, shown
from featpipe.io.corpora.keys import key_of, stated_key
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Span, Utterance
from featpipe.io.formats.segments import SPAN_SAMPLES, SPAN_SECONDS, TO_THE_END

AUDIO = ("audio_filepath", "audio_filename", "audio", "wav", "path", "file_name")
KEY = ("key", "id")
START = ("offset", "start")  # In seconds, but in samples beside STOP
END = ("end",)  # In seconds
STOP = ("stop",)  # In samples
DURATION = ("duration",)  # In seconds
CUT_BY_DURATION = ("audio_filepath", "audio_filename")  # Beside other names, a duration alone is only a remark.
_MAX_TIME = 1e15


class Schema:
    """Which of a row's names means what. Each attribute is the name as the row spells it, or empty if it has none."""

    def __init__(self, names: Iterable[str], reading: Reading, key_names: Sequence[str] = KEY) -> None:
        self._names, self._options = list(names), reading.options
        self._spelled = {name.lower(): name for name in reversed(self._names)} | {name: name for name in self._names}
        self.audio = self.find([self._options.audio_field] if self._options.audio_field else AUDIO)
        self.key = self.find([self._options.key_field] if self._options.key_field else key_names)
        self._start, self._end, self._stop, self._duration = map(self.find, (START, END, STOP, DURATION))
        self._states_spans = self._options.spans and bool(self._start or self._end or self._stop)
        self._is_cut_by_duration = self._options.spans and self.audio.lower() in CUT_BY_DURATION
        self._wanted = reading.named_fields
        self.fields = {name: name for name in self._names if reading.wants_all_fields and name != self.audio}
        self.fields |= {name: self.find([name]) for name in self._wanted}

    def find(self, names: Iterable[str]) -> str:
        found = (self._spelled.get(name) or self._spelled.get(name.lower()) for name in names)
        return next(filter(None, found), "")

    def used(self) -> list[str]:
        """The names that an utterance is made from, besides the audio's."""
        names = self.key, self._start, self._end, self._stop, self._duration, *self.fields.values()
        return list(dict.fromkeys(filter(None, names)))

    def span_names(self) -> list[str]:
        """The names that decide which part of its file a row is."""
        names = self._start, self._end, self._stop, self._duration
        return list(filter(None, names)) if self._states_spans or self._is_cut_by_duration else []

    def require_columns(self, name: str) -> None:
        """For a table, whose rows all have the same names: refuse a flag that names none of them."""
        for wanted in filter(None, (self._options.audio_field, self._options.key_field, *self._wanted)):
            if not self.find([wanted]):
                raise OptionError(f"{name} has no column {wanted}; it has only {', '.join(self._names)}")

    def no_audio(self) -> str:
        wanted = self._options.audio_field or f"{', '.join(AUDIO[:-1])} or {AUDIO[-1]}"
        return f"it names no file in {wanted}; choose one of {', '.join(self._names)[:200]} with --audio-field"

    def utterance(self, row: Mapping[str, Any], where: str, path: str, *, is_file: bool = True) -> Utterance:
        """`path` is what the row says of its audio. Unless it `is_file`, that is only a name, and no span is cut."""
        options = self._options
        stated = stated_key(row.get(self.key), path, options) if self.key or options.key_field else ""
        utterance = Utterance(stated or key_of(shown(path), whole_path=options.path_keys), where, path)
        if self.fields:
            utterance.fields = {name: row.get(spelled) for name, spelled in self.fields.items() if spelled}
        if is_file and self._states_spans and (span := self._stated_span(row)):
            utterance.span, utterance.details = span, (span[:3], -1)
            start, end, _, kind = span
            if not stated:
                utterance.key += f"-{round(start if kind == SPAN_SAMPLES else 1000 * start)}"
            if kind == SPAN_SECONDS and end != TO_THE_END:
                utterance.seconds = end - start
        elif is_file and self._is_cut_by_duration:
            if (seconds := self._time(row, self._duration) or 0) > 0:
                utterance.span, utterance.seconds = (0.0, seconds, -1, SPAN_SECONDS), seconds
        elif self._duration:
            utterance.seconds = _number(row.get(self._duration))
        return utterance

    def _stated_span(self, row: Mapping[str, Any]) -> Span | None:
        start, end, stop = self._time(row, self._start), self._time(row, self._end), self._time(row, self._stop)
        if start is None and end is None and stop is None:
            return None
        if start is None:  # It may stand under a name that we do not know, such as begin.
            lack = f"its {self._start} is empty" if self._start else "no field named start or offset"
            raise DataError(f"it has an end, and {lack}; --spans=false takes whole files")
        kind = SPAN_SECONDS if stop is None else SPAN_SAMPLES
        if stop is not None:
            if not (start.is_integer() and stop.is_integer()):
                raise DataError(f"start and stop count samples, and are {start:g} and {stop:g}; for seconds, use end")
            end = TO_THE_END if stop == start else stop  # As SpeechBrain has it
        elif end is None:
            length = self._time(row, self._duration) or 0
            end = start + length if length > 0 else TO_THE_END
        if start < 0 or (end <= start and end != TO_THE_END):
            raise DataError(f"from {start:g} to {end:g} is not a time span; --spans=false takes whole files")
        return start, end, -1, kind

    def _time(self, row: Mapping[str, Any], name: str) -> float | None:
        if type(value := row.get(name) if name else None) is float and 0 <= value < _MAX_TIME:
            return value
        if value is None or value == "":
            return None
        if not (0 <= (time := _number(value)) < _MAX_TIME or time == TO_THE_END):
            raise DataError(f"its {name} {value!r:.40} is not a time, such as 12.5; --spans=false takes whole files")
        return time


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
