"""Reaches the environment.

Finding changes, reading and writing use the standard library alone and exchange plain data, so that the
same code can run inside a remote sandbox.
"""
