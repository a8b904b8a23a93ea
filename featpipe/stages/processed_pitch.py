from featpipe.engine.step import Signal, Step
from featpipe.stages.pitch import Pitch
from featpipe.stages.process_pitch import ProcessPitch


class ProcessedPitch(Pitch, ProcessPitch):
    """Pitch features straight from audio, as `compute-and-process-kaldi-pitch-feats` gives them.

    That is `pitch process-pitch`, except in a simulated first pass: there the processing sees the path being revised.
    """

    name = "processed-pitch"

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        if not self.simulate_first_pass_online:
            return Pitch.steps(self, signal, None) + ProcessPitch.steps(self, Signal(2), None)
        return self.tracking_steps(signal.rate, self.processing)
