"""Beyond a forecast's own quantiles: other ones, paths that hang together, and totals."""
