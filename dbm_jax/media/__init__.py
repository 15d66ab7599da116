"""Decoding of media files into mouth crops, audio and MFCCs at fixed frame rates, and their cache.

    video:   container -> frames -> tracking -> resampling -> crops
    camera:  live
    audio:   container -> audio -> mfcc

`tracking` and `live` share `detection`, `registration`, `face` and `active_speaker`.

Every function is thread-safe. The public names are listed in `__init__.pyi` and imported lazily,
so that using the cache does not import PyAV or OpenCV.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
