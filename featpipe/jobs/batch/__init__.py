"""The way of utterances through a job: batching, scheduler, worker, loader and results, in that order."""
