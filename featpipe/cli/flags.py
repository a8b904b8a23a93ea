"""Flags as Kaldi reads them: `--flag=value`, bare booleans, `_` for `-`, any case, and `--config` files."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from featpipe.errors import OptionError
from featpipe.messages import suggestion
from featpipe.options import Option, Options, declared, option
from featpipe.stages import stage_class


class Config(Options):
    config: str = option("", "File of flags, one a line. A later file beats an earlier; the command line beats both.")
    help: bool = option(False, "Show this help.")


class Flags:
    """The options of a class, or of the stage of that name, less those in `hide` and with other `defaults`."""

    def __init__(self, kind: type[Options] | str, *, hide: Collection[str] = (), **defaults: Any) -> None:
        self._kind, self.hide, self.defaults = kind, hide, defaults

    @property
    def kind(self) -> type[Options]:
        return stage_class(self._kind) if isinstance(self._kind, str) else self._kind

    @property
    def options(self) -> dict[str, Option]:
        return {
            name: field._replace(default=self.defaults[name]) if name in self.defaults else field
            for name, field in declared(self.kind).items()
            if name not in self.hide
        }

    def make(self, values: Mapping[str, Any], **more: Any) -> Any:
        """An instance, from those of `values` that are its own."""
        options = self.options
        return self.kind(**self.defaults | {name: values[name] for name in values if name in options} | more)


def options_of(sets: Iterable[Flags]) -> dict[str, Option]:
    """Where two sets have an option of one name, both get its value, and the first describes it."""
    merged: dict[str, Option] = {}
    for flags in sets:
        for name, field in flags.options.items():
            merged.setdefault(name, field)
    return merged


def is_flag(word: str) -> bool:
    return word.startswith("--") and word != "--"


def name_of(flag: str) -> str:
    return flag[2:].partition("=")[0].strip().lower().replace("-", "_")


class FlagReader:
    """Collects the flags of one command or stage. `elsewhere` says where one that is not its own belongs."""

    def __init__(self, options: Mapping[str, Option], owner: str, elsewhere: Callable[[str], str]) -> None:
        self.options, self.owner, self.elsewhere = options, owner, elsewhere
        self._from_files: dict[str, Any] = {}
        self._given: dict[str, Any] = {}

    @property
    def values(self) -> dict[str, Any]:
        return self._from_files | self._given

    def take(self, words: deque[str]) -> None:
        """Remove the leading flags from `words`."""
        while words and is_flag(words[0]):
            field, value = self._parse(words.popleft(), words)
            if field.name == "config":
                self._read_file(value)
            else:
                self._given[field.name] = value

    def _read_file(self, name: str) -> None:
        from featpipe.io.formats.config import read_config

        if not name:
            raise OptionError("--config= names no file")
        for where, flag in read_config(name):
            try:
                field, value = self._parse(flag, deque())
                if field.name == "config":
                    raise OptionError("one config file cannot include another; give --config twice")
            except OptionError as error:
                raise OptionError(f"{where}: {error}") from None
            self._from_files[field.name] = value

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
