"""Running a backbone, and caching what it gives."""
