"""The feature cache, training stages and devices."""
