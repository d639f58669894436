"""The statistics. Nothing here reads or prints."""
