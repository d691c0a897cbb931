"""The feature cache, the gradient stages, and calibration."""
