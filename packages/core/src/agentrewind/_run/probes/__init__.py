"""Runs commands on the files of earlier checkpoints. A probe is not a rewind: the run stays where it is."""
