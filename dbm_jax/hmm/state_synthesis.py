"""Synthesizes HMM states for out-of-vocabulary (OOV) words from the states of trained words.

Each state is described by features of the demiphones that it models. Kernel ridge regression on
those features gives a new demiphone's score as a weighted sum of the trained states' scores. This
needs no recordings, and works with any emission model. A demiphone that occurs in training with the
same context draws mostly on those states. Any other draws on the same phone, on phones of the same
viseme, and on the same contexts.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from dbm_jax.batch import Stream
from dbm_jax.hmm import demiphones
from dbm_jax.hmm.demiphones import DemiphoneWeights, Pronunciations
from dbm_jax.hmm.design_matrix import build_design_matrix
from dbm_jax.hmm.lexicon import Lexicon, LexiconEntry
from dbm_jax.stage import Params, Stage

_VISEMES = (
    *("P B M", "F V", "TH DH", "T D N L", "S Z", "SH ZH CH JH", "K G NG HH Y", "R ER"),
    *("W UW UH", "AO OW OY", "AA AE AH AW AY", "EH EY", "IH IY"),
)
"""ARPAbet's phones, grouped by appearance. A phone of another alphabet is a viseme of its own."""
_VISEME_BY_PHONE = {phone: viseme for viseme in _VISEMES for phone in viseme.split()}
_RIDGE_PENALTY = 1.0
_MIN_SELF_LOOP_PROBABILITY = 0.1
_MAX_MEDIAN_STATES = 400
"""The states are subsampled to at most this many to estimate each frame's median score."""


@dataclasses.dataclass(frozen=True)
class SynthesizedStates(Stage):
    """Appends the scores of synthesized states to those of a model's trained states.

    `synthesize_states` returns its parameters. A synthesized state never outscores the best trained
    state of a frame.

    Attributes:
        silence_state_count: The number of leading states that model silence.
        score_bonus: Compensates for the poorer fit of a synthesized state. It is a fraction of the
            clip's score range: the mean gap from the best state to the median, over speech frames.
    """

    silence_state_count: int
    score_bonus: float

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (scores,) = streams
        stride = math.ceil(scores.values.shape[-1] / _MAX_MEDIAN_STATES)
        median = jnp.median(scores.values[..., self.silence_state_count :: stride], axis=-1)
        best = scores.values.max(-1, keepdims=True)
        is_speech = scores.mask & (scores.values.argmax(-1) >= self.silence_state_count)
        frame_ranges = jnp.where(is_speech, best[..., 0] - median, 0)
        score_range = frame_ranges.sum(axis=1) / jnp.maximum(is_speech.sum(axis=1), 1)
        gaps = jnp.matmul(scores.values - best, params["weights"], precision="highest")
        synthesized = best + jnp.minimum(gaps + self.score_bonus * score_range[:, None, None], 0)
        return scores.holding(jnp.concatenate([scores.values, synthesized], axis=-1))


def find_unsupported_phones(
    lexicon: Lexicon, pronunciations: Pronunciations
) -> dict[str, list[str]]:
    """Finds the words that cannot be synthesized, because `lexicon` lacks one of their visemes.

    Returns:
        For each such word, the unsupported phones of its pronunciation that has the fewest.
    """
    visemes = {_get_viseme(phone) for _, entry in lexicon.entries for phone in entry.phones}
    unsupported = {
        word: min(([p for p in ps if _get_viseme(p) not in visemes] for ps in variants), key=len)
        for word, variants in pronunciations.items()
    }
    return {word: phones for word, phones in unsupported.items() if phones}


def synthesize_states(
    lexicon: Lexicon, self_loop_probabilities: np.ndarray, pronunciations: Pronunciations
) -> tuple[Lexicon, Params]:
    """Adds OOV words to a trained model, with one new state for each distinct demiphone.

    Args:
        lexicon: The trained model's lexicon.
        self_loop_probabilities: One for each state of `lexicon`.
        pronunciations: The words to add.

    Returns:
        The extended lexicon, and the parameters of the `SynthesizedStates` stage that scores it.
    """
    demiphone_by_unit: dict[str, demiphones.Demiphone] = {}

    def build_entry(phones: Sequence[str]) -> LexiconEntry:
        units = [(f"~{d.unit}", d) for d in demiphones.split_phones(phones)]
        demiphone_by_unit.update(units)
        return LexiconEntry.with_uniform_phones([unit for unit, _ in units], phones)

    entries = {word: [*map(build_entry, variants)] for word, variants in pronunciations.items()}
    extended = lexicon.with_words(entries, states_per_unit=1)
    new_states = [{demiphone_by_unit[unit]: 1.0} for unit in extended.state_units[lexicon.size :]]

    trained_states = demiphones.compute_state_demiphones(lexicon)
    sources = [index for index, state in enumerate(trained_states) if state]
    weights = np.zeros((lexicon.size, len(new_states)), np.float32)
    weights[sources] = _solve_kernel_ridge([trained_states[i] for i in sources], new_states)
    duration = _estimate_demiphone_duration(lexicon, self_loop_probabilities)
    new_loops = np.full(len(new_states), max(1 - 1 / duration, _MIN_SELF_LOOP_PROBABILITY), "f4")
    return extended, {"weights": weights, "loops": np.append(self_loop_probabilities, new_loops)}


def _solve_kernel_ridge(
    sources: Sequence[DemiphoneWeights], targets: Sequence[DemiphoneWeights]
) -> np.ndarray:
    """Returns a column of weights over `sources` for each of `targets`. Each sums to one."""
    count = len(sources)
    features, _ = build_design_matrix([*map(_extract_features, [*sources, *targets])])
    kernel = (features[:count] @ features.T).toarray()
    kernel -= kernel.mean(axis=0)
    kernel -= kernel[:, :count].mean(axis=1, keepdims=True)
    gram, cross_kernel = np.split(kernel, [count], axis=1)
    return np.linalg.solve(gram + _RIDGE_PENALTY * np.eye(count), cross_kernel) + 1 / count


def _extract_features(state: DemiphoneWeights) -> dict[str, float]:
    """Returns a state's phonetic features, from its viseme alone to its exact demiphone."""
    features: dict[str, float] = collections.defaultdict(float)
    for (phone, is_right, context), weight in state.items():
        viseme, context_viseme = _get_viseme(phone), _get_viseme(context)
        conjunctions = (
            [viseme],
            [phone],
            [viseme, is_right],
            [is_right, context_viseme],
            [viseme, is_right, context_viseme],
            [phone, is_right, context],
        )
        for feature in enumerate(conjunctions):
            features[str(feature)] += weight
    return features


def _estimate_demiphone_duration(lexicon: Lexicon, self_loop_probabilities: np.ndarray) -> float:
    """Returns the mean duration of a demiphone in frames, under geometric state durations."""
    entries = [entry for _, entry in lexicon.entries if entry.phones]
    states = [state for entry in entries for state in lexicon.get_entry_states(entry)]
    frame_count = np.sum(1 / (1 - self_loop_probabilities[states]))
    return frame_count / sum(2 * len(entry.phones) for entry in entries)


def _get_viseme(phone: str) -> str:
    return _VISEME_BY_PHONE.get(phone, phone)
