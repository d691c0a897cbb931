"""The fitted classifier, and its folder."""
