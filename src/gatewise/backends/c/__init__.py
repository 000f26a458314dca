"""A step as C99, for devices that have no operating system and no heap."""
