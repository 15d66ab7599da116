"""Building blocks for recipes. Each fits a short chain of stages, and returns its last node.

Example:
    >>> def recipe(context):
    ...     return parts.gmm_hmm(context, parts.spliced_lda(context, parts.dct(context)))
"""

from collections.abc import Sequence

from dbm_jax.features.lbp import LbpTop
from dbm_jax.features.linear import Lda
from dbm_jax.features.temporal import Deltas, RemoveMean, Splice
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.front_end import dct, mfcc, on_clock, with_deltas
from dbm_jax.hmm.stages import Reestimation, StateGaussians
from dbm_jax.pipeline import Node

__all__ = [
    "dct",
    "extract_lbp_top",
    "extract_mfcc_deltas",
    "gmm_hmm",
    "lda",
    "mfcc",
    "on_clock",
    "reduce_wide_features",
    "splice_features",
    "spliced_lda",
    "stack_mfcc",
    "with_deltas",
]

MFCC_CONTEXT = 5
"""The number of context frames on either side in `stack_mfcc`."""

_WIDE_FEATURE_DIMS = 64
"""The output dimension of `reduce_wide_features`."""

_SPLICE_RATE = 50
"""In Hz. `splice_features` subsamples the context of faster features to about this rate."""


def extract_lbp_top(context: TrainingContext) -> Node:
    """Returns the mouth's 1,770 LBP-TOP features, with each clip's mean removed."""
    stage = LbpTop(radius=context.config.features.lbp_radius)
    return context.fit(RemoveMean(), context.fit(stage, context.mouth))


def extract_mfcc_deltas(context: TrainingContext) -> Node:
    """Returns `mfcc` and its two derivatives at 100 Hz, resampled to the HMM's frame rate."""
    return on_clock(context, context.fit(Deltas(), mfcc(context)))


def stack_mfcc(context: TrainingContext) -> Node:
    """Returns 11 consecutive frames of `mfcc` concatenated, which is 143 dimensions."""
    return context.fit(Splice(MFCC_CONTEXT), mfcc(context))


def lda(
    context: TrainingContext,
    features: Node,
    *,
    dims: int = 0,
    shrinkage: float = 0.0,
    views: Sequence[Node] = (),
) -> Node:
    """Fits linear discriminant analysis, with the aligned HMM states as classes.

    Args:
        context: The training context.
        features: The features to project.
        dims: The output dimension. Zero means `features.dims` from the config.
        shrinkage: The covariance shrinkage. Zero means `features.shrinkage` from the config.
        views: Augmented inputs to train on as well, as in `TrainingContext.fit`.
    """
    settings = context.config.features
    dims, shrinkage = dims or settings.dims, shrinkage or settings.shrinkage
    stage = Lda(class_count=context.lexicon.size, dims=dims, shrinkage=shrinkage)
    return context.fit(stage, features, labels=context.labels, views=views)


def reduce_wide_features(
    context: TrainingContext, features: Node, *, views: Sequence[Node] = ()
) -> Node:
    """Fits `lda` on features that are too wide to splice, with `features.wide_shrinkage`."""
    shrinkage = context.config.features.wide_shrinkage
    return lda(context, features, dims=_WIDE_FEATURE_DIMS, shrinkage=shrinkage, views=views)


def splice_features(context: TrainingContext, *features: Node) -> Node:
    """Returns `features` at the HMM's frame rate, spliced over ±`features.context` seconds."""
    settings = context.config.features
    stride = max(round(settings.rate / _SPLICE_RATE), 1)
    splice = Splice(round(settings.context * settings.rate / stride), stride)
    return context.fit(splice, on_clock(context, *features))


def spliced_lda(context: TrainingContext, *features: Node, views: Sequence[Node] = ()) -> Node:
    """Concatenates `features`, splices each frame with its neighbours, and fits `lda` on that."""
    return lda(context, splice_features(context, *features), views=views)


def gmm_hmm(
    context: TrainingContext,
    features: Node,
    *,
    views: Sequence[Node] = (),
    components: int = 0,
    passes: int = 0,
) -> Node:
    """Fits a GMM-HMM: one Gaussian per state, then Viterbi training, then Baum-Welch.

    Args:
        context: The training context. Its config's `hmm` section sets the model.
        features: The observations, at the HMM's frame rate.
        views: Augmented inputs to train on as well, as in `TrainingContext.fit`.
        components: The Gaussians per state. Zero means `hmm.components`.
        passes: The Baum-Welch iterations. Zero means `hmm.passes`.

    Returns:
        The node that gives each state's log-likelihood in each frame.
    """
    hmm = context.config.hmm
    labels = context.labels if hmm.start == "alignment" else context.alignment.uniform
    initial = StateGaussians(
        state_count=context.lexicon.size,
        full_covariance=hmm.covariance == "full",
        shrinkage=hmm.shrinkage,
    )
    model = context.fit(initial, features, labels=labels, views=views)
    graphs = context.add_transcript_graphs(context.lexicon)
    for stage in (
        Reestimation(passes=hmm.viterbi_passes, viterbi=True, shrinkage=hmm.shrinkage),
        Reestimation(
            passes=passes or hmm.passes,
            components=components or hmm.components,
            shrinkage=hmm.shrinkage,
        ),
    ):
        if stage.passes:
            model = context.fit(stage, features, graphs=graphs, start=model.params, views=views)
    return model
