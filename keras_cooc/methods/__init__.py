"""The ways from labelled photos to a classifier."""
