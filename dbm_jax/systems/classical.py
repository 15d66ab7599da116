"""The baseline systems: hand-crafted features, LDA and a GMM-HMM."""

from dbm_jax.features.temporal import RemoveMean
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.system import Recipe, System
from dbm_jax.pipeline import Node
from dbm_jax.systems import parts

_AUDIO_COMPONENT_COUNT, _AUDIO_EM_ITERATIONS = 8, 8
"""The Gaussians per state and the EM iterations of the `audio` system."""


def dct_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on the mouth's spliced DCT, after LDA (Potamianos, Graf and Cosatto 1998)."""
    return parts.gmm_hmm(context, parts.spliced_lda(context, parts.dct(context)))


def lbp_dct_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on LBP-TOP (local texture and motion) and the DCT (shape), after LDA."""
    texture = parts.reduce_wide_features(context, parts.extract_lbp_top(context))
    return parts.gmm_hmm(context, parts.spliced_lda(context, texture, parts.dct(context)))


def features_lda(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on precomputed features, such as AV-HuBERT's, after LDA, splicing and LDA."""
    features = parts.reduce_wide_features(context, context.fit(RemoveMean(), context.features))
    return parts.gmm_hmm(context, parts.spliced_lda(context, features))


def audio(context: TrainingContext) -> Node:
    """Fits a GMM-HMM on MFCCs and their deltas. It needs no video."""
    features = parts.extract_mfcc_deltas(context)
    return parts.gmm_hmm(
        context, features, components=_AUDIO_COMPONENT_COUNT, passes=_AUDIO_EM_ITERATIONS
    )


SYSTEMS: dict[str, Recipe] = {
    "dct_lda": dct_lda,
    "lbp_dct_lda": lbp_dct_lda,
    "features_lda": System(features_lda, stream=""),
    "audio": System(audio, stream="audio"),
}
