"""An option is declared once, as a field. Its keyword, flag, config line, TOML key and documentation all follow."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from featpipe.common.messages import suggestion
from featpipe.errors import OptionError

_BOOLEANS = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}
_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "whole numbers joined by colons, such as 0:1:2",
    list: "a number, or numbers joined by colons or commas, with a point for decimals, such as 0.5,1,2",
}


class Untrusted(str):
    """A name from a file that may have been downloaded. Neither it, nor a table that it names, may run a command."""


class Option(NamedTuple):
    """One field of an `Options` class. Its type is that of its default; with `read`, it is a file or its contents."""

    name: str
    default: Any
    help: str
    low: float | None
    high: float | None
    choices: tuple[str, ...]
    read: Callable[[Any, bool], Any] | None  # (value, allow_commands) -> the checked contents
    cosmetic: bool  # It changes no result, so saved work stays valid without it.
    lists: bool  # It takes a list of numbers, although its default is a single one.
    repeats: bool  # Its value is a tuple of texts, one for each time that the flag is given.

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def kind(self) -> type:
        """The default's type, but `list` for a tuple of floats, as against one of whole numbers."""
        floats = isinstance(self.default, tuple) and any(isinstance(part, float) for part in self.default)
        return list if floats or self.lists else type(self.default)

    def load(self, value: Any, allow_commands: bool) -> Any:
        """The checked contents of the file that `value` names."""
        assert self.read
        if not isinstance(value, Untrusted):
            return self.read(value, allow_commands)
        if value.rstrip().endswith("|"):
            raise OptionError(
                f"a config or pipeline file gives {self.flag} the command '{value}'; "
                "if you trust that file, pass --allow-commands=true"
            )
        return self.read(str(value), False)

    def from_file(self, value: Any, *, trusted: bool) -> Any:
        """`value`, which a config or pipeline file gave."""
        for name in (value if isinstance(value, list) else [value]) if self.read and not trusted else ():
            if isinstance(name, str) and ("://" in name or (":" in name and "{" in name)):  # Braces can spell a URL.
                advice = "if you trust that file, pass --allow-commands=true"
                raise OptionError(f"a config or pipeline file gives {self.flag} the URL {name}; {advice}")
        return Untrusted(value) if self.read and isinstance(value, str) and not trusted else value

    def parse(self, text: str) -> Any:
        """The value of `--flag=text`, as Kaldi reads it. A bare boolean flag has the empty text."""
        kind = self.kind
        try:
            if kind is bool:
                return _BOOLEANS[text.lower()]
            return self.accept(kind(text) if kind in (int, float) else text)
        except OptionError:
            raise
        except (KeyError, ValueError):
            raise OptionError(f"{self.flag}={text}: expected {_EXPECTED[kind]}") from None

    def accept(self, value: Any) -> Any:
        """`value` in the option's own type, or an OptionError."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.read:
            return None if isinstance(value, str) and not value else value
        kind = str if self.repeats else self.kind
        try:
            if self.repeats:
                texts = [f"{name}={x}" for name, x in value.items()] if isinstance(value, Mapping) else value
                return tuple(_convert(text, str) for text in ([texts] if isinstance(texts, str) else texts))
            value = _convert(value, kind)
        except (TypeError, ValueError, OverflowError):
            hint = ", not text in quotes" if isinstance(value, str) and kind in (int, float, bool) else ""
            raise OptionError(f"{self.flag}={value}: expected {_EXPECTED[kind]}{hint}") from None
        if self.choices and value not in self.choices:
            hint = suggestion(value, list(self.choices))
            raise OptionError(f"{self.flag}={value}: expected one of {', '.join(self.choices)}{hint}")
        if self.low is not None and value < self.low:
            raise OptionError(f"{self.flag}={value} is too small: the least is {self.low}")
        if self.high is not None and value > self.high:
            raise OptionError(f"{self.flag}={value} is too large: the most is {self.high}")
        return value


def _convert(value: Any, kind: type) -> Any:
    if kind is tuple:
        parts = map(int, filter(None, value.split(":"))) if isinstance(value, str) else value
        return tuple(_convert(part, int) for part in parts)
    if kind is list:
        if isinstance(value, str) and value.count(",") == 1 and "." not in value:
            raise ValueError  # In many languages 1,5 is one and a half.
        listed = (
            map(float, value.replace(",", ":").split(":"))
            if isinstance(value, str)
            else np.ravel(np.array(value, object))
        )
        return tuple(_convert(part, float) for part in listed)
    wanted: Any = {int: numbers.Integral, float: numbers.Real, str: str, bool: object}[kind]
    if isinstance(value, bool | np.bool_) != (kind is bool) or not isinstance(value, wanted):
        raise TypeError
    if kind is float and not math.isfinite(value):
        raise ValueError
    return kind(value)


def option(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
    read: Callable[[Any, bool], Any] | None = None,
    cosmetic: bool = False,
    lists: bool = False,
    repeats: bool = False,
) -> Any:
    """Declare a field of an `Options` class."""
    declaration = Option("", default, help, low, high, choices, read, cosmetic, lists, repeats)
    return dataclasses.field(default=default, metadata={"option": declaration})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """A subclass is a frozen dataclass of `option` fields, which are checked when it is made."""

    _declared: ClassVar[dict[str, Option]]

    def __init_subclass__(cls) -> None:
        # Generating methods for each class would cost every command a millisecond a class.
        fields = dataclasses.fields(dataclasses.dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls._declared = {field.name: field.metadata["option"]._replace(name=field.name) for field in fields}

    def __init__(self, **values: Any) -> None:
        known = declared(type(self))
        for name in values.keys() - known.keys():
            raise OptionError(f"{type(self).__name__} has no option {name}{suggestion(name, list(known))}")
        vars(self).update({name: known[name].accept(value) for name, value in values.items()})
        self.check()

    def check(self) -> None:
        """Refuse options that contradict each other."""

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        values = [(field, getattr(self, field.name)) for field in declared(type(self)).values()]
        return {
            field.name: value
            for field, value in values
            if (value is not None if field.read else value != field.default)
        }

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"{name} cannot be changed; use dataclasses.replace")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.changed().items())})"


def declared(kind: type[Options]) -> dict[str, Option]:
    """The options of an `Options` class, by field name."""
    return kind._declared
