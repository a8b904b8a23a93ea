"""The options of every command that computes."""

import os

from featpipe.common.options import Options, declared, option
from featpipe.errors import OptionError

MAX_THREADS = 1024
_STRICT = "Exit with status 1 if any utterance was skipped. $FEATPIPE_STRICT changes the default."


class JobOptions(Options):
    device: str = option("", "auto, cpu, cuda, cuda:N or reference. The default is $FEATPIPE_DEVICE, else auto.")
    num_threads: int = option(
        0,
        "Threads that read, compute and write. 0 means $OMP_NUM_THREADS, else 1 (for `run`, every allowed core).",
        low=0,
        high=MAX_THREADS,
    )
    seed: int = option(0, "Varies the dither.")
    strict: bool = option(False, _STRICT)
    failed_keys: str = option("", "File that gets a line for each skipped utterance: its key and the reason.")
    allow_commands: bool = option(
        True,
        "Run the commands that specifiers and scp files name. "
        "Those in a pipeline file, a model's config or a folder run only if you give this flag.",
    )

    @property
    def threads(self) -> int:
        inherited = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        count = self.num_threads or (int(inherited) if inherited.isdecimal() else 0) or self.default_threads()
        return min(count, MAX_THREADS)

    @property
    def is_strict(self) -> bool:
        inherited = os.environ.get("FEATPIPE_STRICT")
        if "strict" in vars(self) or not inherited:
            return self.strict
        try:
            return declared(JobOptions)["strict"].parse(inherited)
        except OptionError:
            raise OptionError(f"FEATPIPE_STRICT={inherited}: expected true or false") from None

    def default_threads(self) -> int:
        """One, because recipes start a tool for each core."""
        return 1


class StrictJobOptions(JobOptions):
    strict: bool = option(True, _STRICT)
