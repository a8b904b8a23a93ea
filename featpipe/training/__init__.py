"""Training: an index of a corpus, a sampler that plans an epoch from it, and the loader that follows the plan."""
