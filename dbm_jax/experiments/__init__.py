"""Trains and evaluates systems over folds and sweeps, and reports the results."""
