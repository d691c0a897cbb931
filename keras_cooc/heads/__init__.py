"""From one vector a photo to calibrated class scores."""
