"""Visual speech recognition (lip reading) in JAX.

    recognizer = dbm_jax.train("phrases")
    recognizer.save("model")
    dbm_jax.load("model").transcribe("clip.mp4").text

Attributes are imported on first use, so that `dbm-jax --help` does not import JAX.
"""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
