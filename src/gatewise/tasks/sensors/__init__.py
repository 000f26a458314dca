"""What classification and regression of sensor runs share."""
