"""The batch loader for a kind of table. A command imports only the one that it uses."""

from typing import TYPE_CHECKING, Any

from featpipe.backends.base import Backend, Lanes

if TYPE_CHECKING:
    from featpipe.codecs.audio import AudioLoader
    from featpipe.codecs.matrices import MatrixLoader


def loader_for(kind: str, backend: Backend, lanes: Lanes, nbytes: int, **audio: Any) -> "AudioLoader | MatrixLoader":
    """For batches of up to `nbytes` of "audio" or "matrix" values. `audio` is for `AudioLoader`."""
    if kind == "matrix":
        from featpipe.codecs.matrices import MatrixLoader

        return MatrixLoader(backend, max_values=nbytes // 4, lanes=lanes)
    from featpipe.codecs.audio import AudioLoader

    return AudioLoader(backend, max_samples=nbytes // 2, lanes=lanes, **audio)
