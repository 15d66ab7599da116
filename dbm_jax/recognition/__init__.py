"""Inference with a trained model: decoding, confidence, endpointing and serialization."""
