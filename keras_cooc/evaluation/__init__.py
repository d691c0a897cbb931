"""Scoring a classifier on labelled photos."""
