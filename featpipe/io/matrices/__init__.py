"""Kaldi's matrices as bytes: plain, compressed, text and npy, one at a time or a batch on a device."""
