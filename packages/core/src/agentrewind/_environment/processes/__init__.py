"""What runs in the sandbox: the shell, processes and services."""
