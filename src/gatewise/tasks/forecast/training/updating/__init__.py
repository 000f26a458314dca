"""Teaching a trained forecaster the rows that came since."""
