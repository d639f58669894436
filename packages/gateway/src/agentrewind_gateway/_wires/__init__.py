"""The three formats in which clients talk to models."""
