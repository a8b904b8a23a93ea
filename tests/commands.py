"""Run the command line inside the test's process, which is far quicker than starting another."""

import contextlib
import os
import shlex
import sys
import tempfile
from typing import NamedTuple

import numpy as np

from featpipe import write_table
from featpipe.cli.app import run_command

PROGRAM = [sys.executable, "-m", "featpipe"]  # For tests in which the process is the point


class Done(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


@contextlib.contextmanager
def _redirected(descriptor, name, content=b""):
    with tempfile.TemporaryFile(buffering=0) as file, contextlib.ExitStack() as restore:
        file.write(content)
        file.seek(0)
        saved = os.dup(descriptor)
        restore.callback(os.close, saved)
        restore.callback(os.dup2, saved, descriptor)
        os.dup2(file.fileno(), descriptor)
        restore.callback(setattr, sys, name, getattr(sys, name))
        setattr(sys, name, restore.enter_context(open(descriptor, "w" if descriptor else "r", closefd=False)))
        yield file


def featpipe(line, *more, stdin=b"", status=0):
    """`line` is split as a shell would, and each of `more` is one word. `status=None` accepts any exit status."""
    words = [*shlex.split(line), *map(str, more)]
    with _redirected(0, "stdin", stdin), _redirected(1, "stdout") as out, _redirected(2, "stderr") as err:
        code = run_command(words)
        sys.stdout.flush()
        sys.stderr.flush()
        stdout, stderr = (os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in (out, err))
    done = Done(code, stdout, stderr.decode(errors="surrogateescape"))
    assert "FEATPIPE_DEBUG" not in done.stderr, done.stderr
    assert status is None or code == status, f"featpipe {shlex.join(words)}: exit {code}\n{done.stderr}"
    return done


def save(name, **matrices):
    """An archive of float32 matrices."""
    with write_table(f"ark:{name}") as table:
        for key, matrix in matrices.items():
            table[key] = np.float32(matrix)
