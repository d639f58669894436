"""Runs where the environment is: in a helper process, on this machine or in a container or a remote sandbox.

So it needs only the standard library of Python 3.6, and exchanges plain data. Each module imports all that it uses at
the top, because the agent may remove the interpreter while it runs.
"""
