"""Reaches the environment, on this machine or in a container."""
