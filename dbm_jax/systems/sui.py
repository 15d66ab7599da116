"""The systems of Sui, Bennamoun and Togneri (2015), and controls for them. See docs/dbm.md."""

import functools
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from dbm_jax.errors import InputError
from dbm_jax.features.selection import FeatureSelector
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.system import Recipe, System
from dbm_jax.hmm.fusion import WeightedSum
from dbm_jax.pipeline import Node
from dbm_jax.systems import classical, parts, self_training

if TYPE_CHECKING:
    from dbm_jax.boltzmann import Machine
    from dbm_jax.systems import sui_features
else:  # It imports Flax and Optax, which would slow the start-up of every other system.
    import lazy_loader

    sui_features = lazy_loader.load("dbm_jax.systems.sui_features", suppress_warning=True)

_FULL_GMM_WEIGHT_SECONDS = 600
"""With less speech than this the GMM is less accurate than the network, so its weight shrinks."""


def _make_phase(updates: int, learning_rate: float, **overrides: object) -> dict[str, object]:
    """Returns the config section of one training phase."""
    defaults = {"updates": updates, "passes": 40, "batch": 128, "learning_rate": learning_rate}
    return {**defaults, **overrides}


_PCD_SETTINGS = {"restarts": 0.05, "scale_bounds": (), "sweeps": 30, "tolerance": 1e-3}
_COMMON_SETTINGS = {"joint_units": 256, "gibbs_sweeps": 4, "products": "float32"}

SETTINGS = {
    "sui": _COMMON_SETTINGS
    | {
        "video_units": (2048, 1024),
        "audio_units": (256, 128),
        "mean_field_sweeps": 8,
        "augment": False,
        "pretraining": _make_phase(2000, 1e-3),
        "joint": _make_phase(640, 5e-5, **_PCD_SETTINGS),
        "fine_tuning": _make_phase(2000, 1e-3, dropout=0.0, smoothing=0.0, teaching=0.0),
    },
    "dbm": _COMMON_SETTINGS
    | {
        "components": (96, 32),
        "context": 4,
        "video_units": (512,),
        "audio_units": (128,),
        "mean_field_sweeps": 2,
        "augment": True,
        "by_ear": True,
        "network_weight": 6.0,
        "bottleneck": 42,
        "pretraining": _make_phase(1000, 2e-3),
        "joint": _make_phase(500, 4e-4, **_PCD_SETTINGS),
        "prediction": _make_phase(1000, 1e-3, dropout=0.2),
        "fine_tuning": _make_phase(
            4000, 2e-3, dropout=0.3, teaching=4.0, disturbance=1.0, sweeps=0
        ),
    },
}
"""The config sections of the paper's recipe ("sui") and of ours ("dbm")."""


def create_paper_builder(context: TrainingContext) -> sui_features.FeatureBuilder:
    """Returns the feature builder with the paper's settings, `config.sui`."""
    return sui_features.FeatureBuilder(context, context.config.sui)


def create_our_builder(
    context: TrainingContext, *, unimodal: bool = False
) -> sui_features.FeatureBuilder:
    """Returns the builder for `config.dbm`, with pseudo-labelled clips if `dbm.by_ear` is set."""
    if context.config.dbm.by_ear:
        context = self_training.add_pseudo_labels(context)
    return sui_features.FeatureBuilder(context, context.config.dbm, unimodal)


def fit_paper_feature(context: TrainingContext, audio_mode: str = "gibbs") -> Node:
    """Fits the "DBM learned feature". See `FeatureBuilder.infer_posterior` for `audio_mode`."""
    builder = create_paper_builder(context)
    return builder.fit_unrolled(builder.train_jointly(), audio_mode)


def append_dct(context: TrainingContext, feature: Node) -> Node:
    """Returns `feature` and the DCT after LDA: the "augmented visual feature" of section 3.6."""
    reduced = parts.reduce_wide_features(context, feature)
    return parts.spliced_lda(context, reduced, parts.dct(context))


def _fit_hmm_on_deltas(context: TrainingContext, feature: Node) -> Node:
    return parts.gmm_hmm(context, parts.with_deltas(context, feature))


def _fit_hmm_on_lda(context: TrainingContext, feature: Node) -> Node:
    reduced = parts.reduce_wide_features(context, feature)
    return parts.gmm_hmm(context, parts.spliced_lda(context, reduced))


def _fit_hybrid(builder: sui_features.FeatureBuilder, machine: Machine) -> Node:
    """Fine-tunes `machine` as a state classifier, and adds its scores to `lbp_dct_lda`'s."""
    context = builder.context
    network_scorer = builder.build_state_scores(builder.fine_tune(machine))
    gmm_scorer = classical.lbp_dct_lda(context)
    gmm_weight = min(context.speech_seconds / _FULL_GMM_WEIGHT_SECONDS, 1.0)
    stage = WeightedSum((gmm_weight, builder.settings.network_weight))
    loops = {"loops": gmm_scorer.params["loops"]}
    return context.fit(stage, gmm_scorer, network_scorer, start=loops)


def dbm_gibbs_dct_lda(context: TrainingContext) -> Node:
    """Fits the paper's proposal: the DBM feature with inferred audio, and the DCT, after LDA."""
    return parts.gmm_hmm(context, append_dct(context, fit_paper_feature(context)))


def dbm_gibbs_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the paper's DBM feature after LDA."""
    return _fit_hmm_on_lda(context, fit_paper_feature(context))


def dbm_gibbs(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the paper's DBM feature, with audio inferred by Algorithm 1."""
    return _fit_hmm_on_deltas(context, fit_paper_feature(context))


def dbm_zero_audio(context: TrainingContext) -> Node:
    """Fits `dbm_gibbs` with the audio units clamped to zero."""
    return _fit_hmm_on_deltas(context, fit_paper_feature(context, "zero"))


def dbm_clean_audio(context: TrainingContext) -> Node:
    """Fits `dbm_gibbs` with the true audio. It needs the test audio, so it is not lip reading."""
    return _fit_hmm_on_deltas(context, fit_paper_feature(context, "clean"))


def bottleneck(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the deep bottleneck feature of a stacked denoising autoencoder."""
    return _fit_hmm_on_deltas(context, create_paper_builder(context).fit_bottleneck())


def bottleneck_dct_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the deep bottleneck feature and the DCT, after LDA."""
    feature = create_paper_builder(context).fit_bottleneck()
    return parts.gmm_hmm(context, append_dct(context, feature))


def dbm_dct_lda(context: TrainingContext) -> Node:
    """Fits our version of the proposal: a fine-tuned DBM's state scores plus `lbp_dct_lda`'s."""
    builder = create_our_builder(context)
    return _fit_hybrid(builder, builder.train_prediction())


def dbm_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on our DBM feature after LDA."""
    builder = create_our_builder(context)
    return _fit_hmm_on_lda(builder.context, builder.fine_tune(builder.train_prediction()))


def dbm(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on our DBM feature and its deltas."""
    builder = create_our_builder(context)
    return _fit_hmm_on_deltas(builder.context, builder.fine_tune(builder.train_prediction()))


def dbm_joint_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the posterior of our DBM's joint layer after LDA, without fine-tuning."""
    builder = create_our_builder(context)
    posterior = builder.infer_posterior(builder.train_prediction(), "mean_field", ("joint",))
    return _fit_hmm_on_lda(builder.context, posterior)


def unimodal_dct_lda(context: TrainingContext) -> Node:
    """Fits `dbm_dct_lda` with a video-only DBM."""
    builder = create_our_builder(context, unimodal=True)
    return _fit_hybrid(builder, builder.train_jointly())


def pretrained_dct_lda(context: TrainingContext) -> Node:
    """Fits `dbm_dct_lda` from the stacked RBMs, without joint or prediction training."""
    builder = create_our_builder(context)
    return _fit_hybrid(builder, builder.pretrain())


def random_dct_lda(context: TrainingContext) -> Node:
    """Fits `dbm_dct_lda` with the same network fine-tuned from random weights."""
    builder = create_our_builder(context)
    return _fit_hybrid(builder, builder.initialize_randomly())


def lbp_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on LBP-TOP, the video input of the paper's DBM, after LDA."""
    return _fit_hmm_on_lda(context, parts.extract_lbp_top(context))


def lbp_dct_lda_matched(context: TrainingContext) -> Node:
    """Fits `lbp_dct_lda` with the augmented views and pseudo-labelled clips of `dbm_dct_lda`."""
    builder = create_our_builder(context)
    context, views = builder.context, builder.build_views()
    texture = parts.reduce_wide_features(context, parts.extract_lbp_top(context), views=views)
    features = parts.spliced_lda(context, texture, parts.dct(context), views=views)
    return parts.gmm_hmm(context, features)


def _fit_hmm_on_selection(context: TrainingContext, *, source: str, criterion: str) -> Node:
    """Fits a GMM-HMM on the "dct" or "lbp" features that `criterion` selects, with deltas."""
    features = parts.dct(context) if source == "dct" else parts.extract_lbp_top(context)
    stage = FeatureSelector(
        criterion=criterion, class_count=context.lexicon.size, dims=context.config.features.dims
    )
    return _fit_hmm_on_deltas(context, context.fit(stage, features, labels=context.labels))


def _check_config(config: ConfigDict) -> None:
    for section in SETTINGS:
        for key in ("video_units", "audio_units"):
            if not config[section][key]:
                raise InputError(f"{section}.{key} needs at least one layer, got none")
        for phase in ("pretraining", "fine_tuning"):
            if (passes := config[section][phase].passes) < 1:
                raise InputError(f"{section}.{phase}.passes must be at least 1, got {passes}")


_RECIPES = (
    *(dbm_gibbs_dct_lda, dbm_gibbs_lda, dbm_gibbs, dbm_zero_audio, dbm_clean_audio),
    *(bottleneck, bottleneck_dct_lda, dbm_dct_lda, dbm_lda, dbm, dbm_joint_lda),
    *(unimodal_dct_lda, pretrained_dct_lda, random_dct_lda, lbp_lda, lbp_dct_lda_matched),
)
SYSTEMS: dict[str, Recipe] = {
    recipe.__name__: System(recipe, check_config=_check_config) for recipe in _RECIPES
} | {
    f"{source}_{criterion}": functools.partial(
        _fit_hmm_on_selection, source=source, criterion=criterion
    )
    for source, criteria in {"dct": ("mmi", "mrmr", "cmi"), "lbp": ("mmi", "mrmr")}.items()
    for criterion in criteria
}
