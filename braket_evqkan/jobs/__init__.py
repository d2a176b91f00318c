"""Hybrid Jobs: specification, submission and entry point."""
