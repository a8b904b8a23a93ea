from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import input_of, launcher
from featpipe.backends.reference.paste import Paste
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Paste) -> None:
        self.first = spec.first_column

    def __call__(self, chunks: Chunks, out: Array) -> None:
        columns = out[:, self.first : self.first + chunks.data.shape[1]]
        launcher("paste.cu", "paste_branch").for_each(chunks, columns, *input_of(chunks), self.first, out.shape[1], out)
