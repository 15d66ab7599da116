"""The implementation of each `dbm-jax` command. A command function's docstring is its help text.

Each function takes the parsed arguments and returns the exit status. Slow imports are local to the
functions that need them, so that `--help` does not import JAX.
"""
