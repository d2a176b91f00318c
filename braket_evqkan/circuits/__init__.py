"""From angles to circuits: families of them, and the three syntheses of a network."""
