"""The GRID corpus (Cooke, Barker, Cunningham and Shao 2006), with its six-slot grammar.

    dbm-jax download grid --talkers=1 --out=grid
    python -m dbm_jax.launch --config=configs/grid.py --config.data.root=grid

That takes about a minute and a half on two cores. `--config.data.limit=100` is a quick mode,
and `--config.systems=best,dbm_dct_lda,hcm` selects other systems.
"""

from ml_collections import ConfigDict

from dbm_jax.config import defaults
from dbm_jax.corpora import grid


def get_config() -> ConfigDict:
    """Returns the config of the GRID experiment."""
    config = defaults()
    config.title = "GRID"
    config.systems = ("dct_lda", "lbp_dct_lda", "audio")
    config.grammar.kind = "slots"
    config.grammar.slots = grid.SLOTS
    config.best.encoder = "none"  # The built-in encoder was trained on speaker s1.
    config.best.effort = 1.75  # A randomly initialised network needs more steps.
    config.best.disturbance = 0.3  # Every clip is from one recording session.

    config.synthetic.sentences = tuple(
        " ".join(
            words[(index * (1 + slot) + index // (2 + slot)) % len(words)]
            for slot, words in enumerate(grid.SLOTS)
        )
        for index in range(75)
    )
    config.synthetic.speakers = 1
    config.synthetic.takes = 2
    return config
