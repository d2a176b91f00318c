"""Losses, optimisers and gradients on a device."""
