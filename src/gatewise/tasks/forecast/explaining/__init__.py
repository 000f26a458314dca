"""A forecast split into a base, the calendar, the history and each input."""
