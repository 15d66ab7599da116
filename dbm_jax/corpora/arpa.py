"""Reads and writes n-gram language models in the ARPA format of SRILM, KenLM and Kaldi."""

import collections
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbm_jax.corpora.text import extract_symbols, is_tag, normalise, read_lines
from dbm_jax.errors import InputError
from dbm_jax.hmm.ngrams import (
    END,
    IMPOSSIBLE_LOG_PROBABILITY,
    START,
    History,
    Ngrams,
    Weights,
    get_log_probability,
)

MAX_NGRAMS = 300_000

_LN_10 = math.log(10)
_COUNT_LINE = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION_LINE = re.compile(r"\\(\d+)-grams:")


def read(path: Path) -> Ngrams:
    """Reads an ARPA model of any order, plain or gzipped, with its tokens normalised.

    Non-speech tags and punctuation are dropped. Tokens that normalise alike, such as `BOYS` and
    `BOYS'`, are merged. `well-known` becomes the single token "well known".

    Raises:
        InputError: The file is malformed, or has more than `MAX_NGRAMS` n-grams.
    """
    model = _normalise_model(_parse_file(path))
    if (END,) not in model or not {gram[-1] for gram in model} - {START, END}:
        raise InputError(f"{path}: not an ARPA language model with words and {END}")
    return model


def format_arpa(model: Ngrams) -> str:
    """Returns the text of an ARPA file for `model`, with logarithms converted to base 10."""
    sections = collections.defaultdict(list)
    for gram, (log_probability, back_off) in sorted(model.items(), key=lambda item: len(item[0])):
        back_off_field = f"\t{back_off / _LN_10:.6f}" if back_off else ""
        sections[len(gram)].append(
            f"{log_probability / _LN_10:.6f}\t{' '.join(gram)}{back_off_field}"
        )
    lines = ["\\data\\", *(f"ngram {order}={len(rows)}" for order, rows in sections.items())]
    for order, rows in sections.items():
        lines += ["", f"\\{order}-grams:", *rows]
    return "\n".join([*lines, "", "\\end\\", ""])


def _parse_file(path: Path) -> Ngrams:
    """Returns the n-grams with their tokens as the file spells them."""
    model: dict[History, Weights] = {}
    declared_counts, order = {}, 0
    for line_number, line in enumerate(map(str.strip, read_lines(path)), 1):
        try:
            if count := _COUNT_LINE.fullmatch(line):
                declared_counts[int(count[1])] = int(count[2])
                if sum(declared_counts.values()) > MAX_NGRAMS:
                    raise InputError(f"the limit is {MAX_NGRAMS} n-grams; prune the model")
            elif section := _SECTION_LINE.fullmatch(line):
                order = int(section[1])
            elif line == "\\end\\":
                break
            elif line and order:
                gram, weights = _parse_entry(line, order)
                if gram in model:
                    raise InputError(f"{' '.join(gram)!r} is listed twice")
                if order > 1 and (unknown := [token for token in gram if (token,) not in model]):
                    raise InputError(f"{unknown[0]!r} is not among the 1-grams")
                model[gram] = weights
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    if model and collections.Counter(map(len, model)) != collections.Counter(declared_counts):
        raise InputError(f"{path}: truncated or edited: the n-gram counts differ from its header")
    return model


def _parse_entry(line: str, order: int) -> tuple[History, Weights]:
    log_probability, *fields = line.split()
    tokens, back_off = fields[:order], fields[order:]
    try:
        logs = (_LN_10 * float(field) for field in (log_probability, *back_off))
        weights = Weights(
            *(IMPOSSIBLE_LOG_PROBABILITY if log == -math.inf else log for log in logs)
        )
    except ValueError, TypeError:
        weights = Weights(math.nan)
    if len(tokens) < order or not math.isfinite(sum(weights)):
        raise InputError(f"expected a log-probability, {order} word(s) and an optional back-off")
    return tuple(tokens), weights


def _normalise_token(token: str) -> str:
    """Returns the token's words, or "" if it is not spoken."""
    if token.lower() in (START, END):
        return token.lower()
    if is_tag(token):
        return ""
    return normalise(token) or (token.lower() if extract_symbols(token) else "")


def _normalise_model(raw: Ngrams) -> Ngrams:
    """Merges the n-grams whose tokens normalise alike.

    For a merged history `H` and word `W`, `P(W | H) = sum_h P(h | H) sum_w P(w | h)` over their
    listed spellings `h` and `w`. Back-off weights are averaged likewise. This is exact for bigrams.
    """
    words = {gram[0]: _normalise_token(gram[0]) for gram in raw if len(gram) == 1}
    spellings = collections.defaultdict(list)
    for gram in raw:
        if all(normalised := tuple(words[token] for token in gram)):
            spellings[normalised].append(gram)

    def average_logs(grams: Sequence[History], logs: Sequence[float]) -> float:
        if len(grams) == 1:
            return logs[0]
        priors = [sum(get_log_probability(raw, g[:i], g[i]) for i in range(len(g))) for g in grams]
        return _logsumexp(np.add(priors, logs)) - _logsumexp(priors)

    model = {}
    for gram, variants in spellings.items():
        histories = spellings.get(gram[:-1]) or [variants[0][:-1]]
        log_probabilities = [
            _logsumexp(
                [get_log_probability(raw, history, word) for (word,) in spellings[gram[-1:]]]
            )
            for history in histories
        ]
        back_off = average_logs(variants, [raw[variant].back_off for variant in variants])
        model[gram] = Weights(average_logs(histories, log_probabilities), back_off)
    return model


def _logsumexp(logs: Sequence[float] | np.ndarray) -> float:
    return float(logs[0] if len(logs) == 1 else np.logaddexp.reduce(logs))
