"""Edit distances and alignments between a reference and a hypothesis."""

from collections.abc import Sequence

import numpy as np

type WordPair = tuple[str, str]
"""A (reference, hypothesis) pair of aligned words. One is "" in a deletion or an insertion."""


def count_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """Returns the Levenshtein distance between two strings, or two lists of words."""
    from rapidfuzz.distance import Levenshtein  # Recognition starts faster without it.

    return Levenshtein.distance(reference, hypothesis)


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[WordPair]:
    """Returns the minimum-edit alignment. As in sclite, ties go to the most correct words.

    >>> align_words(["a", "b"], ["b", "c"])
    [('a', ''), ('b', 'b'), ('', 'c')]
    """
    gap_cost = len(reference) + 1  # A substitution costs one more, which can only break a tie.
    is_mismatch = np.array(reference, object)[:, None] != np.array(hypothesis, object)
    pair_costs = (gap_cost + 1) * is_mismatch
    insertion_costs = gap_cost * np.arange(len(hypothesis) + 1)
    costs = [insertion_costs]
    for row_pair_costs in pair_costs:
        row = costs[-1] + gap_cost
        row[1:] = np.minimum(row[1:], costs[-1][:-1] + row_pair_costs)
        costs.append(insertion_costs + np.minimum.accumulate(row - insertion_costs))

    pairs, i, j = [], len(reference), len(hypothesis)
    while i or j:
        if i and j and costs[i][j] == costs[i - 1][j - 1] + pair_costs[i - 1, j - 1]:
            i, j = i - 1, j - 1
            pairs.append((reference[i], hypothesis[j]))
        elif i and costs[i][j] == costs[i - 1][j] + gap_cost:
            i -= 1
            pairs.append((reference[i], ""))
        else:
            j -= 1
            pairs.append(("", hypothesis[j]))
    return pairs[::-1]
