"""Reading and writing audio. The content decides the format, never the name, and samples come at Kaldi's scale."""

from featpipe.io.audio.reading import read_audio

__all__ = ["read_audio"]
