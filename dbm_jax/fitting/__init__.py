"""Trains a `Recognizer` from a corpus: alignment, stage fitting, calibration and adaptation."""
