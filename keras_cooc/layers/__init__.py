"""Every layer that a saved model holds."""
