"""Flags as Kaldi reads them: `--flag=value`, bare booleans, `_` for `-`, any case, and `--config` files."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from featpipe.common.messages import suggestion
from featpipe.common.options import Option, Options, declared
from featpipe.errors import OptionError


def is_flag(word: str) -> bool:
    return word.startswith("--") and word != "--"


def name_of(flag: str) -> str:
    return flag[2:].partition("=")[0].strip().lower().replace("-", "_")


class FlagReader:
    """Collects the flags of one command or stage. `elsewhere` says where one that is not its own belongs, and
    `passed_over` whether a config file may hold it all the same."""

    def __init__(
        self,
        options: Mapping[str, Option],
        owner: str,
        elsewhere: Callable[[str], str] = lambda name: "",
        passed_over: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.options, self.owner, self.elsewhere, self.passed_over = options, owner, elsewhere, passed_over
        self._from_files: dict[str, Any] = {}
        self._given: dict[str, Any] = {}

    @property
    def values(self) -> dict[str, Any]:
        return self._from_files | self._given

    def guarded_values(self, *, trusted: bool) -> dict[str, Any]:
        """`values`, in which what the config files name runs no command unless they are `trusted`."""
        guarded = {name: self.options[name].from_file(x, trusted=trusted) for name, x in self._from_files.items()}
        return guarded | self._given

    def take(self, words: deque[str]) -> None:
        """Remove the leading flags from `words`."""
        while words and is_flag(words[0]):
            field, value = self._parse(words.popleft(), words)
            if field.name == "config":
                self.read_file(value)
            else:
                self._given[field.name] = self._given.get(field.name, ()) + value if field.repeats else value

    def read_file(self, name: str) -> None:
        from featpipe.io.formats.config import read_config

        if not name:
            raise OptionError("--config= names no file")
        for where, flag in read_config(name):
            if name_of(flag) not in self.options and self.passed_over(name_of(flag)):
                continue
            try:
                field, value = self._parse(flag, deque())
                if field.name == "config":
                    raise OptionError("one config file cannot include another; give --config twice")
            except OptionError as error:
                raise OptionError(f"{where}: {error}") from None
            self._from_files[field.name] = self._from_files.get(field.name, ()) + value if field.repeats else value

    def _parse(self, flag: str, following: deque[str]) -> tuple[Option, Any]:
        name, (typed, equals, text) = name_of(flag), flag.partition("=")
        field = self.options.get(name)
        if field is None:
            known = [other.flag for other in self.options.values()]
            raise OptionError(f"{self.owner} has no flag {typed}{self.elsewhere(name) or suggestion(typed, known)}")
        if isinstance(field.default, bool):
            if equals and not text.strip():
                raise OptionError(f"{flag}: expected true or false")
            if not equals and following and following[0].lower() in ("true", "false"):
                raise OptionError(
                    f"{flag} {following[0]}: a switch takes its value after =, as in {flag}={following[0]}"
                )
        elif not equals:
            if not following or following[0].startswith("--"):
                raise OptionError(f"{field.flag} needs a value, as in {field.flag}=VALUE")
            text = following.popleft()
        return field, field.parse(text.strip())


def read_options(name: str, kind: type[Options], *, files: bool = False) -> dict[str, Any]:
    """The options of `kind` that a config file sets. Only with `files` may it set those that name a further file."""
    reader = FlagReader({key: field for key, field in declared(kind).items() if files or not field.read}, "this file")
    reader.read_file(name)
    try:
        if not files:  # Otherwise some may still be to come.
            kind(**reader.values)
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None
    return reader.values
