"""Metrics, heatmaps and the HTML report."""
