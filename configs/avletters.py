"""AVLetters (Matthews, Cootes, Bangham, Cox and Harvey 2002): 26 letters, ten speakers.

    python -m dbm_jax.launch --config=configs/avletters.py --config.data.root=avletters

That trains on repetitions 1 and 2 and tests on repetition 3, in a few minutes on two cores. Add
`--config.data.protocol=leave_one_speaker_out` to test on unseen speakers.
"""

import string

from ml_collections import ConfigDict

from dbm_jax.config import defaults


def get_config() -> ConfigDict:
    """Returns the config of the AVLetters experiment."""
    config = defaults()
    config.title = "AVLetters"
    config.systems = ("dct_lda", "lbp_dct_lda", "best")
    config.grammar.kind = "sentences"
    config.strictness = 0.0  # The published protocol requires a hypothesis for every clip.
    # With ten speakers and minutes of video, LDA overfits to speakers without strong shrinkage.
    config.features.shrinkage = 0.9
    config.features.wide_shrinkage = 0.95

    config.synthetic.sentences = tuple(string.ascii_lowercase)
    config.synthetic.speakers = 3
    config.synthetic.takes = 3
    return config
