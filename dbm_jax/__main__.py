"""`python -m dbm_jax` is the `dbm-jax` command."""

import sys

from dbm_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
