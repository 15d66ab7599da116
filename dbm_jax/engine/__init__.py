"""Runs and trains stages. Only this package knows of devices, processes and checkpoints."""
