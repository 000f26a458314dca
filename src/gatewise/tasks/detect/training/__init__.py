"""What needs torch: the network, its fitting and its scores."""
