"""Gaussian mixture models of local descriptors."""
