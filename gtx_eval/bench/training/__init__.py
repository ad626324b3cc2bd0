"""Building, training and restoring models."""
