"""From texts to tokens and their numbers."""
