"""Corpus splits, error rates with confidence intervals, significance tests and reports."""
