"""Readers and writers for other speech tools' file formats, independent of models and corpora."""
