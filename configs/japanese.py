"""Sagheer, Tsuruta, Taniguchi and Maeda (2005): nine Japanese sentences, and their Table 2.

    python -m dbm_jax.launch --config=configs/japanese.py
    python -m dbm_jax.launch --config=configs/japanese.py --config.data.root=manifest.csv

The paper's recordings are not public, so without `data.root` the speakers are synthetic. That
takes a minute or two. Your own recordings need a manifest with a speaker column; the last three
speakers are the test set.
"""

from ml_collections import ConfigDict

from dbm_jax.config import defaults

SENTENCES = (  # Table 1, as it is spelt there.
    "atama itai",
    "senaka itai",
    "onaka suita",
    "mune itai",
    "teachi itai",
    "atama omoi",
    "onaka itai",
    "mune kurushi",
    "teachi shibireru",
)
PHONES = {
    "atama": "a t a m a",
    "itai": "i t a i",
    "kurushi": "k u r u sh i",
    "mune": "m u n e",
    "omoi": "o m o i",
    "onaka": "o n a k a",
    "senaka": "s e n a k a",
    "shibireru": "sh i b i r e r u",
    "suita": "s u i t a",
    "teachi": "t e a sh i",
}


def get_config() -> ConfigDict:
    """Returns the config of the Japanese sentences experiment."""
    config = defaults()
    config.title = "Nine Japanese sentences"
    config.paper = "sagheer"
    config.systems = ("som", "hcm", "dct_lda")
    config.score_training = True

    config.data.protocol, config.data.folds = "held_out", 3
    config.data.sound = "never"
    config.data.pronunciations = tuple((w, tuple(phones.split())) for w, phones in PHONES.items())
    config.grammar.kind = "sentences"
    config.roi.height, config.roi.width, config.roi.margin = 120, 160, 40

    config.maps.rule, config.maps.start = "online", "random"

    # The HMM observes each frame's map coordinates, with no temporal context.
    config.features.rate, config.features.context = 25.0, 0.0
    config.hmm.units, config.hmm.states = "phones", 3
    config.hmm.covariance, config.hmm.components = "full", 1
    config.hmm.start, config.hmm.viterbi_passes = "uniform", 4

    config.synthetic.sentences = SENTENCES
    config.synthetic.speakers = 9
    config.synthetic.size = (120, 160)
    config.synthetic.seconds = 70 / 25
    return config
