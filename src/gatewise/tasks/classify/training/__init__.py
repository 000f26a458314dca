"""The part of the task that needs torch: its estimator, network and scores."""
