"""A graph of steps, bound to a back end, that computes packed chunks and keeps their state by slot."""
