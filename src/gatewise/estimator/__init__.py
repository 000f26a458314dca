"""What a task must offer to be trained, and all of training that is the same for every task."""
