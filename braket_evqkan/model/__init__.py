"""The fitted model as a value: its presets, scaling, heads and file."""
