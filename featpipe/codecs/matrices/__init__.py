"""Batches of matrices, between the bytes of an archive and packed rows on a device."""

from featpipe.codecs.matrices.encoder import ArchiveEncoder, Encoded
from featpipe.codecs.matrices.loader import LoadedMatrices, MatrixLoader

__all__ = ["ArchiveEncoder", "Encoded", "LoadedMatrices", "MatrixLoader"]
