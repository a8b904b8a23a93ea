"""What drives the pitch search over a whole utterance, to find its final path."""
