"""A digest of all that a table holds, by which a change to it is noticed."""

import glob
import hashlib
import os

from featpipe.common import messages
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.stamps import file_digest, files_at, is_file
from featpipe.io.tables.specifiers import parse_rspecifier


def table_digest(rspecifier: str) -> object:
    """For an scp, this covers the files that it points into. A command is run. Standard input gives None."""
    spec, digest = parse_rspecifier(rspecifier), hashlib.sha256()
    if spec.kind == "npy":
        return [
            (name, file_digest(os.path.join(spec.name, name)))
            for name in sorted(glob.glob("*.npy", root_dir=spec.name))
        ]
    if not is_file(spec.name) and not spec.name.endswith("|"):
        messages.warn(f"--resume cannot tell whether {rspecifier} has changed; save it as a file")
        return None
    if spec.kind == "scp":
        lines = [line for _, line in read_lines(spec.name)]
        files = dict.fromkeys(files_at([words(line, 1)[-1] for line in lines]))
        digest.update(ascii([lines, [file_digest(name) for name in files if is_file(name)]]).encode())
    elif is_file(spec.name):
        return file_digest(spec.name)
    else:
        with open_input(spec.name) as output:
            while piece := output.read_some(1 << 20):
                digest.update(piece)
    return digest.hexdigest()
