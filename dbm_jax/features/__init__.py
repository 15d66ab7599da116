"""Feature extraction from images and audio, and temporal operations on features, as stages."""
