"""What a rewind puts back besides the context: files, processes and services, and parts."""
