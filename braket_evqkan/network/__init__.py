"""The network: splines, encodings, observables, the layer and its adjoint."""
