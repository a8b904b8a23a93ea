"""One call of `featpipe stream`, from the lock on its state to the state's replacement."""

import contextlib
import signal
from collections.abc import Sequence

from featpipe import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.tables.specifiers import is_rspecifier, parse_wspecifier
from featpipe.jobs.job import CONSUMER_GONE, Job
from featpipe.jobs.live import state
from featpipe.jobs.live.chunks import open_chunks
from featpipe.jobs.live.settings import LiveOptions
from featpipe.jobs.live.stop import Stop
from featpipe.jobs.live.streams import Streams
from featpipe.jobs.live.switchboard import Switchboard
from featpipe.jobs.settings import JobOptions
from featpipe.program import Program
from featpipe.stages.base import Stage
from featpipe.streams.group import check_streamable


def run_streams(stages: Sequence[Stage], source: str, sink: str, options: LiveOptions, settings: JobOptions) -> int:
    """Returns the exit status. The state changes only once all output is written, so a failed call can be repeated."""
    pipeline = Program(stages, device=settings.device, seed=settings.seed, allow_commands=settings.allow_commands)
    check_streamable(pipeline)
    if (spec := parse_wspecifier(sink)).ark is None:
        raise OptionError(f"{sink} holds one entry for each key, and a stream writes many; write to ark:")
    if options.state:
        state.check_name(options.state, spec)
    streams = Streams(pipeline)
    with state.locked(options.state) if options.state else contextlib.nullcontext(), Stop() as stop:
        with Job(settings) as job:
            job.may_be_idle, job.outputs.durable = True, bool(options.state)
            job.hold(contextlib.closing(pipeline))
            if options.state:
                state.load(options.state, streams)
            finished = _serve(job, streams, source, sink, options, stop)
        if options.state and job.status != CONSUMER_GONE:
            if finished and not streams.speakers:
                state.remove(options.state)
            else:
                state.save(options.state, streams)
                messages.log(f"saved in {options.state}: {len(streams.by_key)} open, {len(streams.speakers)} speakers")
    return job.status


def _serve(job: Job, streams: Streams, source: str, sink: str, options: LiveOptions, stop: Stop) -> bool:
    """Returns whether it ended all streams."""
    chunks = job.hold(contextlib.closing(open_chunks(job, source, options, streams.pipeline.sample_rate)))
    writer = job.writer(sink, "matrix", in_place=True)
    board = Switchboard(job, streams, writer, options.utt2spk, single=not is_rspecifier(source))
    rows = 0
    try:
        for chunk in stop.until_stopped(chunks):
            board.take(chunk)
            rows += len(chunk.data)
    except DataError as error:
        if not stop.signal:
            board.flush()  # The consumer gets all that came before the damage.
            raise
        messages.warn(str(error))  # The signal has reached the producer too, and cut its output short.
    board.flush()
    if stop.signal:
        unit = "samples" if streams.pipeline.sample_rate else "frames"
        messages.log(f"stopped by {signal.Signals(stop.signal).name} after {rows} {unit} of input")
    if finished := not options.state or (options.finish and not stop.signal):
        board.end_all()
    return finished
