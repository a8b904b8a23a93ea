"""The end of a `with` block for something that is read, perhaps from a command."""

from typing import Self


class Closing:
    """A block that ends well calls `close`, which may raise. One that fails calls `abort`, so its error stands."""

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.abort()
        else:
            self.close()
