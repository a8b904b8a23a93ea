"""Going on from the work of a job that was interrupted."""
