"""Runs where the environment is: in this process for a local directory, and inside the container otherwise.

So it needs only the standard library of Python 3.6, and exchanges plain data. Each module imports all that it uses at
the top, because the agent may remove the interpreter while it runs.
"""
