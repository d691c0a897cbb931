"""Tell look-alike classes apart with co-occurrence features and local-feature models."""
