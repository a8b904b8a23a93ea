"""The commands that Kaldi's recipes write into wav.scp and feats.scp, done without starting any program."""
