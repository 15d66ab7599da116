from . import columns, som
from .columns import Layout
from .stages import BatchSomLayer, Flatten, OnlineSomLayer, Retina, SomLayer

__all__ = [
    "BatchSomLayer",
    "Flatten",
    "Layout",
    "OnlineSomLayer",
    "Retina",
    "SomLayer",
    "columns",
    "som",
]
