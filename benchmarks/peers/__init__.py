"""Comparisons with other libraries on the same work."""
