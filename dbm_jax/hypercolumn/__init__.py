"""Self-organising maps (SOMs), and the layers of them that form the Hypercolumn Model.

The public names are in `__init__.pyi` and are imported on first use.

Reference:
    Sagheer, Tsuruta, Taniguchi and Maeda (2005), "Visual speech features representation for
    automatic lip-reading".
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
