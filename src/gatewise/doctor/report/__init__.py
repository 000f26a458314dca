"""Pages that are one file, work offline and need no library: the shell, charts and the report."""
