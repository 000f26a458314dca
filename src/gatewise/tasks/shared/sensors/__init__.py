"""Sensor runs, from any file or array to what a network reads."""
