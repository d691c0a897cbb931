"""The devices and machines that share a fit."""
