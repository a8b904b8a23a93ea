"""The sets of flags that a command or a stage offers."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from featpipe.common.options import Option, Options, declared, option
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

    def passes_over(self, name: str) -> bool:
        """Whether a config file may hold this flag, which is meant for another program."""
        return False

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
