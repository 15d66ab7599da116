"""CREMA-D (Cao et al. 2014): the experiment of Sui et al. (2015) on an open corpus.

    python -m dbm_jax.launch --config=configs/crema.py --config.data.root=CREMA-D \
        --config.systems=dct_lda,dbm_gibbs_dct_lda

`data.root` is the official release, or a manifest with its own splits. The result is word accuracy
on unseen speakers. Without `data.root` the speakers are synthetic and the models are reduced.
"""

from ml_collections import ConfigDict

from dbm_jax.config import defaults, load
from dbm_jax.corpora import crema


def get_config() -> ConfigDict:
    """Returns the config of the CREMA-D experiment."""
    config = defaults()
    config.title = "CREMA-D"
    config.paper = "sui"
    config.systems = ("dct_lda", "lbp_dct_lda", "dbm_gibbs_dct_lda", "dbm_dct_lda")

    config.data.refit = False  # The dev speakers only tune; no model is fitted to them.
    config.data.sound = "always"  # Each clip has its own actor's audio, so skip the synchrony test.
    config.grammar.kind = "loop"  # A sentence list would reduce the task to twelve classes.
    config.strictness = 0.0  # Every clip gets a hypothesis.
    config.best.encoder = "none"  # All weights are learned from the training speakers.

    reduced_models = load("austalk").synthetic.overrides
    config.synthetic.sentences = tuple(crema.SENTENCES.values())
    config.synthetic.overrides = (
        ("systems", ("dct_lda", "dbm_gibbs_dct_lda")),
        ("data.protocol", "held_out"),
        ("data.folds", 1),
        ("features.dims", 20),
        ("hmm.components", 1),
        ("hmm.passes", 2),
        *((key, value) for key, value in reduced_models if key.startswith(("sui.", "dbm."))),
    )
    return config
