"""Parquet's columns of bytes, read a few megabytes at a time.

pyarrow holds a page whole, in up to three copies, and writers put a thousand recordings in one page. So the audio is
read here. pyarrow still parses the footer, reads the small columns, and decompresses the codecs that it can stream.
"""
