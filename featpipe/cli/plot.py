import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.file_flags import FILE_FLAGS
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.formats.objects import open_object, write_file
from featpipe.io.rows import PartRows, Rows
from featpipe.io.tables.specifiers import is_rspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

MAX_FRAMES, MAX_COLUMNS = 4000, 520  # More than a panel has pixels across and up; a larger matrix is thinned.
FORMATS = ("png", "svg", "pdf")


class PlotOptions(Options):
    key: str = option("", "The utterance to draw; by default the first of the first table.")
    frame_shift: float = option(10.0, "Milliseconds from one frame to the next, for the time axis.", low=0.001)
    start: float = option(0.0, "Where to begin, in seconds.", low=0, high=1e9)
    duration: float = option(0.0, "How many seconds to draw; 0 for all.", low=0, high=1e9)
    titles: str = option("", "A title for each panel, joined by commas; by default the tables' names.")


class Panel(NamedTuple):
    title: str
    frames: NDArray[Any]
    seconds: tuple[float, float]
    dim: int


@command(
    "TABLE [MORE...] PICTURE",
    PlotOptions,
    FILE_FLAGS,
    example="scp:feats.scp feats.png\n--key=utt7 --titles=fbank,normalised scp:raw.scp scp:cmvn.scp utt7.png",
)
def plot(call: Call) -> int:
    """Draw an utterance's features as a PNG, with several tables one above another.

    A table may also be a file with one matrix. A PICTURE named .svg or .pdf gets that format. This needs matplotlib.
    """
    options, (*tables, picture) = call[PlotOptions], call.args
    format = "png" if picture == "-" or picture.startswith("|") else picture.rpartition(".")[2].lower()
    if format not in FORMATS:  # Else a forgotten picture would overwrite the last matrix.
        raise call.command.misused(f"the last argument names the picture (.png, .svg, .pdf or -), not {picture}")
    titles = options.titles.split(",") if options.titles else tables
    if len(titles) != len(tables):
        raise OptionError(f"--titles names {len(titles)} panels, but there are {len(tables)} tables")
    with Job(call[JobOptions]) as job:
        key, panels = options.key, []
        for table, title in zip(tables, titles, strict=True):
            key, rows = _find(job, table, key)
            with rows:
                panels.append(_panel(rows, title, options, f"{key} in {table}" if key else table))
        write_file(picture, [_draw(key, panels, format)], job.outputs)
        job.done()
    return job.status


def _find(job: Job, table: str, key: str) -> tuple[str, Rows]:
    if not is_rspecifier(table):
        return key, open_object(table, "matrix", allow_commands=job.options.allow_commands)
    for entry in job.reader(table, "matrix"):
        if key in ("", entry.key):
            return entry.key, entry.open()
    raise DataError(f"{table} has no entry for {key}" if key else f"{table} is empty")


def _panel(rows: Rows, title: str, options: PlotOptions, name: str) -> Panel:
    shift = options.frame_shift / 1000
    first = round(options.start / shift)
    count = min(rows.shape[0] - first, math.ceil(options.duration / shift) or rows.shape[0])
    if count <= 0:
        raise DataError(f"{name} has {rows.shape[0]} frames, so there is nothing to draw from {options.start:g} s on")
    step, start, kept = math.ceil(count / MAX_FRAMES), 0, []
    for piece in PartRows(rows, first, count).pieces():
        kept.append(piece[-start % step :: step, :: math.ceil(rows.shape[1] / MAX_COLUMNS)].copy())
        start += len(piece)
    return Panel(title, np.concatenate(kept), (first * shift, (first + count) * shift), rows.shape[1])


def _draw(key: str, panels: list[Panel], format: str) -> bytes:
    try:
        from matplotlib import colormaps
        from matplotlib.figure import Figure
    except ImportError:
        raise OptionError("drawing needs matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=(10, 0.7 + 2.1 * len(panels)), dpi=120, layout="constrained")
    colours = colormaps["magma"].with_extremes(bad="cyan")  # A NaN should stand out.
    for axes, panel in zip(figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], panels, strict=True):
        finite = panel.frames[np.isfinite(panel.frames)]
        low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
        extent = (*panel.seconds, -0.5, panel.dim - 0.5)
        image = axes.imshow(panel.frames.T, colours, aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high)
        axes.set_title(_printable(panel.title), loc="left", fontsize="medium", parse_math=False)
        axes.set_ylabel("column")
        figure.colorbar(image, ax=axes, pad=0.01)
    axes.set_xlim(panels[0].seconds[0], max(panel.seconds[1] for panel in panels))
    axes.set_xlabel("seconds")
    figure.suptitle(_printable(key), parse_math=False)
    file = io.BytesIO()
    figure.savefig(file, format=format)
    return file.getvalue()


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
