"""Pipelines from command-line text, and the ways to feed them, for the tests of stages and streams."""

import re

import numpy as np

from featpipe.backends import get_backend
from featpipe.common.options import declared
from featpipe.execution.executor import Executor
from featpipe.execution.program import program_of
from featpipe.extend import Stage, Step, output_of, output_rows, rows_at
from featpipe.pipeline import Pipeline
from featpipe.stages import stage_class


def build(text, device="reference", **contents):
    """The pipeline "fbank --dither=0 deltas". `--matrix=lda` takes the keyword `lda`, if there is one."""
    stages = []
    for name, *flags in map(str.split, re.split(r" +(?=[a-z])", text.strip())):
        kind, options = stage_class(name), {}
        for flag, value in (flag[2:].split("=") for flag in flags):
            field = declared(kind)[flag.replace("-", "_")]
            options[field.name] = contents[value] if value in contents else field.parse(value)
        stages.append(kind(**options))
    return Pipeline(stages, device=device)


def watching(watch):
    """A stage that gives its frames unchanged, having called `watch` with each batch's chunks, which may raise."""

    def copy(chunks, out):
        watch(chunks)
        for item in chunks:
            output_of(item, out)[:] = rows_at(chunks, item, output_rows(item))

    class Watching(Stage):
        name = "watching"

        def steps(self, signal, variant):
            return [Step(copy, signal)]

    return Watching()


def cut(array, rng, pieces=5):
    """At random places, so that some pieces may be empty."""
    return np.split(array, np.sort(rng.integers(len(array) + 1, size=pieces - 1)))


def streamed(stream, chunks):
    return np.concatenate([*map(stream.push, chunks), stream.finish()])


def in_pieces(pipeline, pieces, **facts):
    """The pieces of output, as a job computes an utterance that is too long for a batch."""
    program, backend = program_of(pipeline), get_backend(pipeline.device)
    with backend.active():
        signal = program.signal_of(pieces[0], None)
        output = Executor(program, backend).run_long(map(backend.upload, pieces), signal, **facts)
        return list(map(backend.download, output))
