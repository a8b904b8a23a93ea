"""Whole batches between the bytes of files and the arrays of a device."""
