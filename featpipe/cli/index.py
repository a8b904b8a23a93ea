"""`featpipe index`: what a training loader needs to know of a corpus."""

import contextlib
import itertools
import os

from featpipe.cli.command import Call, command
from featpipe.cli.flags import Flags
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io.corpora.settings import ALL_FIELDS
from featpipe.io.files.stamps import is_file
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier, parse_rspecifier
from featpipe.jobs.run_settings import CorpusOptions

_FOR_THE_LOADER = (
    "device",
    "seed",
    "epoch",
    "min_duration",
    "utt2spk",
    "spk2utt",
    "channel",
    "downmix",
    "allow_damaged",
)
_SAMPLE = 16  # How many entries of a table are tried, to tell features from audio


class IndexOptions(Options):
    fields: str = option("", "The fields to keep, joined by commas. By default it keeps them all.")


@command(
    "INPUT FILE",
    IndexOptions,
    Flags(CorpusOptions, hide=_FOR_THE_LOADER),
    example="'train/{000..511}.tar' train.index\n--fields=text data/train train.index",
)
def index(call: Call) -> int:
    """Index a corpus for training: each utterance's location, length and fields.

    INPUT is as for `run`, or a table of features. Give FILE to `pipe.loader` as `index`, with the same INPUT and flags.
    Without one, a loader makes its own in the user's cache.
    """
    from featpipe.jobs.job import Job
    from featpipe.jobs.runner import reading_of
    from featpipe.training.index import Index, is_index
    from featpipe.training.indexing import write_index
    from featpipe.training.inputs import Inputs

    options, (source, name) = call[CorpusOptions], call.args
    if name == "-" or name.startswith("|") or is_wspecifier(name) or (os.path.exists(name) and not is_file(name)):
        raise call.command.misused(f"an index is a plain file, such as train.index, and {name} is none")
    if is_file(name) and os.path.getsize(name) and not is_index(name):  # The shell may have expanded a pattern.
        raise call.command.misused(
            f"the index would overwrite {name}, which is another kind of file; there is only one INPUT, "
            "so quote a pattern"
        )
    if options.raw and not options.raw_rate:
        raise call.command.misused("--raw needs --raw-rate here, since there is no stage to take the rate from")
    kind = "matrix" if not options.raw and _holds_features(source, options.allow_commands) else "audio"
    fields = tuple(filter(None, call[IndexOptions].fields.split(","))) or (ALL_FIELDS,)
    reading = reading_of(options.task(None, source)._replace(source_kind=kind, audio=None), options)
    inputs = Inputs([source], reading._replace(fields=fields, raw=options.coding(options.raw_rate)), options.segments)
    with Job(options) as job:
        output = job.outputs.open(name)
        write_index(inputs, output.write, name, progress=options.progress)
        output.flush()
        with open(output.hidden_path, "rb") as file:  # type: ignore[attr-defined]
            made = Index(file, name)
        for field in set(fields) - {ALL_FIELDS}:
            made.field(field, inputs.shown)
        job.done(len(made.sizes) - len(made.unusable))
        for problem in made.problems(made.unusable):
            job.skip(problem.key, problem)
    return job.status


def _holds_features(source: str, allow_commands: bool) -> bool:
    from featpipe.io.tables.reader import TableReader

    if not is_rspecifier(source) or not (is_file(path := parse_rspecifier(source).name) or os.path.isdir(path)):
        return False
    with contextlib.suppress(DataError), TableReader(source, "matrix", allow_commands=allow_commands) as reader:
        for entry in itertools.islice(reader, _SAMPLE):
            with contextlib.suppress(DataError), entry.open():
                return True
    return False
