"""Whole writes, the cache folder, progress, and bounded parallel maps."""
