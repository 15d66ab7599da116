"""Reads recordings and their transcripts, in any supported layout, into a `Corpus`."""

from dbm_jax.corpora import austalk, avletters, crema, grid, lrs, lrw
from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.corpora.layouts import read, register_layout
from dbm_jax.corpora.text import normalise

__all__ = [
    "Corpus",
    "Utterance",
    "austalk",
    "avletters",
    "crema",
    "grid",
    "lrs",
    "lrw",
    "normalise",
    "read",
    "register_layout",
]
