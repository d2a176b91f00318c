"""A network on a device, round by round."""
