"""Audio-visual synchrony: detects whether a clip's audio is the speech of the visible speaker."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.features.linear import Moments
from dbm_jax.features.temporal import Concatenate, Splice
from dbm_jax.stage import Info, Learner, Params, Plan

_COMPONENT_COUNT = 4
_MFCC_COUNT = 6
_EM_ITERATION_COUNT = 20


@dataclasses.dataclass(frozen=True)
class Synchrony(Learner):
    """Canonical correlation analysis of high-pass filtered video features and MFCCs.

    Its output has shape `[B, T, 2, components]`: the projections of the video and of the audio,
    which correlate if they match. Slow changes are filtered out, as any two sentences share them.
    """

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> Moments:
        size = 3 * batch.streams[0].values.shape[-1] + _MFCC_COUNT
        return Moments._make(np.zeros(s, np.float32) for s in (size, 1, (1, size), (size, size)))

    def update(self, key: PRNGKeyArray, state: Moments, batch: Batch) -> tuple[Moments, Info]:
        return state.add_unlabelled(_compute_joint_features(*batch.streams)), {}

    def finish(self, state: Moments) -> Params:
        scatter = np.asarray(state.squares, np.float64)
        scatter += np.diag(0.05 * scatter.diagonal() + 1e-6)
        video, audio = slice(-_MFCC_COUNT), slice(-_MFCC_COUNT, None)
        video_whitener, audio_whitener = (
            np.linalg.inv(np.linalg.cholesky(scatter[block, block])).T for block in (video, audio)
        )
        whitened = video_whitener.T @ scatter[video, audio] @ audio_whitener
        u, correlations, vh = np.linalg.svd(whitened, full_matrices=False)
        projection = np.zeros((len(scatter), 2, _COMPONENT_COUNT), np.float32)
        projection[video, 0] = (video_whitener @ u * correlations)[:, :_COMPONENT_COUNT]
        projection[audio, 1] = (audio_whitener @ vh.T * correlations)[:, :_COMPONENT_COUNT]
        return {"projection": projection}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        joint = _compute_joint_features(*streams)
        return joint.holding(jnp.tensordot(joint.values, params["projection"], 1))


def detect_matching_audio(projections: Sequence[np.ndarray], energy_stds: np.ndarray) -> np.ndarray:
    """Classifies each clip by whether its audio matches its video.

    Correlations between mismatched clips give the null distribution. The clips' own correlations
    are fitted by EM as a mixture of the null and one higher component. With short clips of many
    speakers the two are not separable. The corpus is then tested as a whole, and if it passes,
    only clips whose audio has nearly constant energy are rejected.

    Args:
        projections: Each clip's `Synchrony` output, from a fit that excluded that clip.
        energy_stds: The standard deviation of each clip's log energy.

    Returns:
        A boolean mask of the clips whose audio matches.
    """
    count = len(projections)
    scores = np.array([_compute_fisher_z(clip, clip) for clip in projections])
    pairs = ((i, (i + count // 2 + k) % count) for k in (0, 1) for i in range(count))
    null_scores = [_compute_fisher_z(projections[i], projections[j]) for i, j in pairs if i != j]
    null_mean, std = np.mean(null_scores), np.std(null_scores) + 1e-3

    posteriors = (scores > null_mean + 2 * std) + 1e-3
    for _ in range(_EM_ITERATION_COUNT):
        match_mean = np.average(scores, weights=posteriors)
        prior = np.clip(posteriors.mean(), 1e-3, 1 - 1e-3)
        log_ratios = (match_mean - null_mean) * (scores - (match_mean + null_mean) / 2) / std**2
        posteriors = 1 / (1 + np.exp(-np.clip(np.log(prior / (1 - prior)) + log_ratios, -30, 30)))
    if match_mean > null_mean + 2 * std and prior > 0.2:
        return posteriors > 0.5
    corpus_matches = np.median(scores) > null_mean + std * max(0.5, 6 / count**0.5)
    return corpus_matches & (energy_stds > 0.4 * np.percentile(energy_stds, 75))


def _compute_fisher_z(video_clip: np.ndarray, audio_clip: np.ndarray) -> float:
    """Returns Fisher's z of the correlation between one clip's video and another's audio."""
    length = min(len(video_clip), len(audio_clip))
    a, b = video_clip[:length, 0].ravel(), audio_clip[:length, 1].ravel()
    return float(np.arctanh(0.999 * a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-20)))


def _compute_joint_features(video: Stream, mfcc: Stream) -> Stream:
    """Concatenates 3 spliced video frames and the low MFCCs, less their 7-frame moving average."""
    audio = mfcc.holding(mfcc.values[..., :_MFCC_COUNT]).resample_like(video)
    joint = Concatenate().apply({}, Splice(1).apply({}, video), audio)
    windows = Splice(3).apply({}, joint).values.reshape(*joint.values.shape[:2], 7, -1)
    return audio.holding(joint.values - windows.mean(axis=2))
