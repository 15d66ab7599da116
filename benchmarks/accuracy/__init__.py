"""Benchmarks of recognition, tracking and likelihood."""
