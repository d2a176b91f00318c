"""The compiled engine. Only `network` and the training kernels import from here."""
