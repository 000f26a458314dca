"""What the tasks that train on sensor runs share."""
