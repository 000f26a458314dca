"""From written times to a regular grid."""
