"""The errors that a user can act on. The commands print them as one line, with no traceback."""


class InputError(Exception):
    """A file, flag or setting cannot be used. The message names it and gives the cause."""


class NoFaceError(InputError):
    """No face was detected in any frame of a clip."""


class ForeignFileError(InputError):
    """An output path holds a file that dbm_jax did not write, or that was modified since."""


class WriteError(InputError, OSError):
    """A path cannot be written, for example on a full disk. Its previous content is intact."""


class DivergenceError(Exception):
    """Training produced non-finite values, or a metric shows that it is diverging."""
