"""One call of `featpipe stream`: lock and load the state, serve the input, and replace the state."""

import contextlib
import signal
from collections.abc import Generator, Iterator

from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.execution.program import Program
from featpipe.io.audio.live import LiveAudio
from featpipe.io.files.input import open_input
from featpipe.io.limits import PIECE_BYTES
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.specifiers import is_rspecifier, parse_wspecifier
from featpipe.jobs.job import CONSUMER_GONE, Job
from featpipe.jobs.live import state
from featpipe.jobs.live.chunks import ChunkBatch, audio_chunks, table_chunks
from featpipe.jobs.live.session import Session
from featpipe.jobs.live.settings import LiveOptions
from featpipe.jobs.live.stop import SignalStop
from featpipe.jobs.settings import JobOptions
from featpipe.streams.multiplexer import SerialMultiplexer


def run_streams(program: Program, source: str, sink: str, options: LiveOptions, settings: JobOptions) -> int:
    """Returns the exit status. The state changes only once all output is written, so a failed call can be repeated."""
    _check(source, sink, options, program.sample_rate)
    if program.output_rate:
        raise OptionError("stream writes features, and these stages end in audio; add fbank or the like, or use run")
    live = SerialMultiplexer(program, max_streams=options.max_streams, idle_seconds=None, max_backlog=2 * PIECE_BYTES)
    with state.locked(options.state) if options.state else contextlib.nullcontext(), SignalStop() as stop:
        with Job(settings) as job:
            job.may_be_idle, job.outputs.durable = True, bool(options.state)
            job.hold(contextlib.closing(program))
            job.reads(source, options.utt2spk)
            skipping = state.load(options.state, live) if options.state else []
            session = Session(job, live, sink, options, single=not is_rspecifier(source))
            session.skipping = dict.fromkeys(skipping)
            chunks = job.hold(contextlib.closing(_chunks(source, options, program.sample_rate, settings)))
            _serve(session, chunks, stop, "samples" if program.sample_rate else "frames")
            if finished := not options.state or (options.finish and not stop.signal):
                session.end_all()
        if options.state and job.status != CONSUMER_GONE:
            if finished and not live.speakers:
                state.remove(options.state)
            else:
                state.save(options.state, live, list(session.skipping))
    return job.status


def _check(source: str, sink: str, options: LiveOptions, sample_rate: float) -> None:
    if (spec := parse_wspecifier(sink)).ark is None:
        raise OptionError(f"{sink} holds one entry for each key, and a stream writes many; write to ark:")
    if options.state:
        state.check_name(options.state, spec)
    if is_rspecifier(source):
        for flag in options.changed().keys() & {"key", "raw"}:
            raise OptionError(f"--{flag} is for a single stream of audio, and {source} is a table")
    elif not sample_rate:
        raise OptionError(f"the first stage takes features, so INPUT must be an rspecifier, such as ark:{source}")


def _chunks(source: str, options: LiveOptions, sample_rate: float, settings: JobOptions) -> Generator[ChunkBatch]:
    """The input is opened with the first chunk, since that may block and a signal must be able to stop it."""
    if is_rspecifier(source):
        with TableReader(source, "audio" if sample_rate else "matrix", allow_commands=settings.allow_commands) as table:
            yield from table_chunks(table, options)
        return
    with open_input(source, allow_commands=settings.allow_commands) as stream:
        audio = LiveAudio(stream, options.coding(round(sample_rate)), allow_damaged=options.allow_damaged)
        yield from audio_chunks(audio, options.key, options, options.chunk_ms)
    if not options.state:
        yield ChunkBatch.end(options.key)


def _serve(session: Session, source: Iterator[ChunkBatch], stop: SignalStop, unit: str) -> None:
    rows = 0
    try:
        for chunks in stop.until_stopped(source):
            session.take(chunks)
            rows += chunks.rows
    except DataError as error:
        if not stop.signal:
            session.flush()  # The consumer gets all that came before the damage.
            raise
        messages.warn(str(error))  # The signal has reached the producer too, and cut its output short.
    session.flush()
    if stop.signal:
        messages.log(f"stopped by {signal.Signals(stop.signal).name} after {rows} {unit} of input")
