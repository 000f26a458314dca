"""Sequences of measurements, from tables and `.ts` files."""
