from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import ELEMENTS_PER_THREAD, THREADS, blocks_for, launcher, sample_type
from featpipe.backends.reference.history import History
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: History) -> None:
        pass

    def __call__(self, chunks: Chunks, rings: Array) -> None:
        count, (capacity, kept) = len(chunks), rings.shape[:2]
        dim = rings.size // (capacity * kept)
        share = blocks_for(min(blocks_for(len(chunks.data), count), kept) * dim, THREADS * ELEMENTS_PER_THREAD)
        launch = launcher("history.cu", "remember", SAMPLE=sample_type(chunks))
        launch(count * share, THREADS, chunks.table, share, chunks.data, dim, chunks.gain, rings, kept)
