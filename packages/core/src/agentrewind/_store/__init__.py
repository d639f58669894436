"""Keeps the bytes and the catalog. docs/store.md describes the format."""
