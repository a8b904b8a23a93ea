from featpipe.cli.command import Call, command, show
from featpipe.cli.file_flags import FILE_FLAGS
from featpipe.common.options import Options, option
from featpipe.io.tables.comparison import Difference, compare, pairs
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.signals import unwinding

DIFFERENT = 1


class DiffOptions(Options):
    tolerance: float = option(1e-4, "The largest difference between two values that counts as none.", low=0)
    relative_tolerance: float = option(0.0, "A share of the second value's size that is allowed on top.", low=0)
    kind: str = option("matrix", "What the tables hold.", choices=("matrix", "vector", "audio"))
    max_lines: int = option(20, "The most entries to list; the rest are only counted.", low=0)


@command("FIRST SECOND", DiffOptions, FILE_FLAGS, example="scp:kaldi.scp scp:feats.scp\n--tolerance=0 a.mat b.mat")
def diff(call: Call) -> int:
    """Compare two tables, or two matrices: missing keys, shapes and the largest difference.

    Keys may come in any order. The exit status is 0 if all agree within the tolerance, 1 if not, and 255 if a table
    cannot be read.
    """
    options, (first, second) = call[DiffOptions], call.args
    total = differing = 0
    worst: tuple[Difference, str] | None = None
    with unwinding():
        for key, a, b in pairs(first, second, options.kind, allow_commands=call[JobOptions].allow_commands):
            total += 1
            if a is None or b is None:
                problem = f"only in {second if a is None else first}"
            elif a.shape != b.shape and (a.shape[0] or b.shape[0]):
                problem = f"shape {' x '.join(map(str, a.shape))} against {' x '.join(map(str, b.shape))}"
            elif a.rate != b.rate:
                problem = f"{a.rate} Hz against {b.rate} Hz"
            else:
                found = compare(a, b, options.tolerance, options.relative_tolerance)
                if worst is None or found.size > worst[0].size:
                    worst = found, key
                if not found.past:
                    continue
                problem = f"{found.past} values differ, by up to {found}"
            differing += 1
            if differing <= options.max_lines:
                show(f"{key}: {problem}")
    largest = f"; the largest difference is {worst[0]} of {worst[1]}" if worst and worst[0].size else ""
    show(f"{differing} of {total} entries differ{largest}")
    return DIFFERENT if differing else 0
