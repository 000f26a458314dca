"""From texts to numbers and back: classification, tagging and generation."""
