"""Copies a run to a mirror and back. docs/moving.md describes what a mirror holds."""
