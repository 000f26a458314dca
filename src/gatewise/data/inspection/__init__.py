"""What `gatewise inspect` finds in a file, and its report."""
