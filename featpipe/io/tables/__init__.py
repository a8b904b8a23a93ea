"""Kaldi's tables: archives and scp files, read in order or by key, and written."""
