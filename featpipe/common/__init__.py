"""What all parts share: options, messages, callers' arrays and the container of saved state."""
