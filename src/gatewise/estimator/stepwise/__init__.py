"""A whole network as one cell, so that the compiler can take it a step at a time."""
