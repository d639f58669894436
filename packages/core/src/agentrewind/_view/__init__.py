"""Shows a run to a person: as a tree in the terminal, and as one HTML page."""
