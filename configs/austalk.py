"""Sui, Bennamoun and Togneri (2015): connected digits from AusTalk, and their Tables 2 to 4.

    python -m dbm_jax.launch --config=configs/austalk.py
    python -m dbm_jax.launch --config=configs/austalk.py --config.data.root=austalk \
        --config.data.unlabelled=avletters

AusTalk is licensed. Without `data.root` the speakers are synthetic and the models are reduced,
and the run takes a few minutes. docs/dbm.md lists where these settings depart from the paper.
"""

from ml_collections import ConfigDict

from dbm_jax.config import defaults
from dbm_jax.corpora import austalk
from dbm_jax.systems import sui_tables


def get_config() -> ConfigDict:
    """Returns the config of the AusTalk digits experiment."""
    config = defaults()
    config.title = "AusTalk digits"
    config.paper = "sui"
    config.systems = sui_tables.ALL_ROWS

    config.data.protocol, config.data.folds = "speakers", 3
    config.data.refit = False  # Training, validation and test speakers are disjoint.
    config.grammar.kind = "loop"

    # 1,770 LBP-TOP features and 11 x 13 MFCCs are the paper's visible layers.
    for settings in (config.sui, config.dbm):
        settings.video_units, settings.audio_units = (2048, 1024), (256, 128)
        settings.joint_units = 256
        settings.joint.learning_rate = 5e-5  # Layers this wide collapse at four times the rate.

    # Thirty states last at least 0.3 s at 100 Hz, which is about the duration of a digit.
    config.roi.fps, config.features.rate = 50.0, 100.0
    config.hmm.units, config.hmm.states = "words", 30
    config.hmm.covariance, config.hmm.components, config.hmm.passes = "diagonal", 9, 8

    config.synthetic.sentences = austalk.SENTENCES
    config.synthetic.speakers = 9
    config.synthetic.overrides = (
        ("systems", sui_tables.PAPER_ROWS),
        ("roi.fps", 25.0),
        ("features.rate", 25.0),
        ("features.dims", 20),
        ("hmm.states", 6),
        ("hmm.components", 1),
        ("hmm.passes", 2),
        ("sui.video_units", (96, 64)),
        ("sui.audio_units", (48, 32)),
        ("sui.joint_units", 32),
        ("sui.pretraining.learning_rate", 3e-3),
        ("sui.pretraining.updates", 400),
        ("sui.joint.updates", 300),
        ("sui.joint.learning_rate", 4e-4),
        ("sui.fine_tuning.updates", 500),
        ("sui.fine_tuning.learning_rate", 1e-2),
        ("dbm.video_units", (96,)),
        ("dbm.audio_units", (48,)),
        ("dbm.joint_units", 32),
        ("dbm.bottleneck", 20),
        ("dbm.joint.learning_rate", 4e-4),
    )
    return config
