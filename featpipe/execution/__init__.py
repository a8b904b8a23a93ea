"""A pipeline's loaded stages, and what runs them on whole utterances."""
