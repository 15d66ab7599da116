"""The commands behind the figures in the manual, and the helpers that they share."""
