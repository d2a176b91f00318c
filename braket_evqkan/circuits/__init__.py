"""Angles to circuits: the three syntheses and the gates that they rest on."""
