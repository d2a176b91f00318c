"""Training from shots: what it will measure, the gradients, the optimisers and the checkpoint."""
