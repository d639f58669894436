"""Prints the precision and recall of the stall signals. Run as `make bench-stalls`."""

from benchmarks.stalls.scoring import score

print(score().report())
