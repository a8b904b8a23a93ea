"""The batch loader for a kind of table. A command imports only the one that it uses."""

from typing import TYPE_CHECKING, Any

from featpipe.backends.base import Backend, Lanes

if TYPE_CHECKING:
    from featpipe.io.audio.loader import AudioLoader
    from featpipe.io.matrices.loader import MatrixLoader


def loader_for(kind: str, backend: Backend, lanes: Lanes, nbytes: int, **audio: Any) -> "AudioLoader | MatrixLoader":
    """For batches of up to `nbytes` of "audio" or "matrix" values. `audio` is for `AudioLoader`."""
    if kind == "matrix":
        from featpipe.io.matrices.loader import MatrixLoader

        return MatrixLoader(backend, max_values=nbytes // 4, lanes=lanes)
    from featpipe.io.audio.loader import AudioLoader

    return AudioLoader(backend, max_samples=nbytes // 2, lanes=lanes, **audio)
