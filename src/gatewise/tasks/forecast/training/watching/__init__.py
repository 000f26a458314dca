"""How a forecaster in use is doing, and what to do about it."""
