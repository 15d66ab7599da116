"""Tables 2 to 4 and Figure 6 of Sui et al. (2015), tests of its claims, and the inferred audio."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from absl import logging
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import r2_score

from dbm_jax import boltzmann as bm
from dbm_jax.corpora import Utterance
from dbm_jax.errors import InputError
from dbm_jax.evaluation import intervals
from dbm_jax.evaluation.score_tables import describe_units
from dbm_jax.evaluation.scoring import paired_difference
from dbm_jax.evaluation.tables import Table, format_interval
from dbm_jax.experiments.results import Results
from dbm_jax.features.regression import Ridge
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.hmm.lexicon import SILENCE
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs
from dbm_jax.systems import parts, sui, sui_tables
from dbm_jax.systems.sui_features import AUDIO, VIDEO, FeatureBuilder

_MAX_CLIPS = 150
"""The maximum number of utterances in a figure."""

_PLOTTED_STATE, _MAX_WORDS = 5, 11
"""Figure 6 plots the frames of state `_PLOTTED_STATE`, from 1, of at most `_MAX_WORDS` words."""

_COLOR_COUNT = 10
"""The length of Matplotlib's colour cycle. Later words get another marker."""

_PERPLEXITY, _FRAMES_PER_NEIGHBOUR = 30, 3
"""t-SNE's perplexity is `min(_PERPLEXITY, frame count / _FRAMES_PER_NEIGHBOUR)`."""

_CHAIN_COUNT, _SWEEP_COUNT = 16, 200
"""The mixing diagnostics run `_SWEEP_COUNT` Gibbs sweeps, after a burn-in of the same length."""


def build_tables(results: Results) -> list[Table]:
    """Returns the paper's tables whose systems were run, tests of its claims, and model sizes."""
    scores, paper_tables = results.test.scores(), []
    columns = ["Feature", "System", "Word accuracy %", "95% interval", "Rejected", "Forced %"]
    # The paper's figures are comparable with no other corpus.
    if results.corpus.layout == "austalk":
        columns.append("Paper %")
    for title, paper_rows in sui_tables.TABLES.items():
        rows = [
            (
                *(row.label, row.system, s.word_accuracy),
                format_interval(100 - s.interval[1], 100 - s.interval[0]),
                *(s.rejected, s.forced_word_accuracy, row.paper),
            )[: len(columns)]
            for row in paper_rows
            if (s := scores.get(row.system))
        ]
        paper_tables.append(Table(title, tuple(columns), rows))
    unit = intervals.select_unit([u.speaker for u in results.test.utterances])
    notes = [describe_units([("", unit)])]
    paper_tables.append(_build_claims_table(results))
    paper_tables = [table._replace(notes=notes) for table in paper_tables]
    return [table for table in (*paper_tables, _build_sizes_table(results)) if table.rows]


def _build_claims_table(results: Results) -> Table:
    utterances, rows = results.test.utterances, []
    references, speakers = [u.text for u in utterances], [u.speaker for u in utterances]
    texts = {name: [p.text for p in values] for name, values in results.test.predictions.items()}
    for claim, better, worse in sui_tables.CLAIMS:
        if better in texts and worse in texts:
            gain, low, high = paired_difference(
                references, texts[worse], texts[better], speakers=speakers
            )
            verdict = "holds" if low > 0 else "fails" if high < 0 else "not shown"
            rows.append((claim, f"{better} - {worse}", gain, format_interval(low, high), verdict))
    columns = "Claim", "Systems", "Gain in accuracy", "Paired 95% interval", "Verdict"
    return Table("Claims", columns, rows)


def _build_sizes_table(results: Results) -> Table:
    dbm, hmm = results.config.sui, results.config.hmm
    rows = [
        ("Visual hidden layers", "-".join(map(str, dbm.video_units)), "2048-1024"),
        ("Acoustic hidden layers", "-".join(map(str, dbm.audio_units)), "256-128"),
        ("Joint layer", str(dbm.joint_units), "256"),
        ("States in a word", str(hmm.states or "by its length"), "30"),
        ("Gaussians in a state", str(hmm.components), "9"),
        ("HMM frames a second", f"{results.config.features.rate:g}", "not given"),
    ]
    return Table("Sizes", ("Part", "This run", "The paper"), rows)


def build_figures(context: TrainingContext, test: Sequence[Utterance]) -> dict[str, Figure]:
    """Plots the paper's proposed DBM if the run trained it, and otherwise `dbm_dct_lda`."""
    if "dbm_gibbs_dct_lda" in context.config.systems:
        builder, feature = sui.create_paper_builder(context), sui.fit_paper_feature(context)
    elif "dbm_dct_lda" in context.config.systems:
        builder = sui.create_our_builder(context)
        feature = builder.fine_tune(builder.train_prediction())
    else:
        return {}
    title = "Figure 6: t-SNE of each word's fifth state, in training clips"
    figures = {
        title: _plot_embeddings(builder.context, feature),
        "Chain mixing": _plot_mixing(builder),
    }
    if with_audio := [u for u in _subsample(test, _MAX_CLIPS) if _has_audio(builder, u)]:
        caption = "Inferred against true audio, in test clips"
        figures[caption] = _plot_inferred_audio(builder, with_audio)
    return figures


def _plot_mixing(builder: FeatureBuilder) -> Figure:
    """Plots R-hat and the effective sample size of chains that start at one clip's frames."""
    context, key = builder.context, jax.random.key(builder.context.config.seed)
    (frames,) = context.run(builder.build_video_input(), [context.utterances[context.clips[0]]])
    observed = {VIDEO: frames[np.linspace(0, len(frames) - 1, _CHAIN_COUNT).astype(int)]}

    @jax.jit
    def diagnose_mixing(machine: bm.Machine) -> bm.Mixing:
        burn_in_key, sampling_key = jax.random.split(key)
        initial_state = bm.mean_field(machine, observed)
        chains = bm.gibbs(burn_in_key, machine, initial_state, sweeps=_SWEEP_COUNT)
        return bm.mixing(sampling_key, machine, chains, sweeps=_SWEEP_COUNT)

    machines = {"Pre-trained": builder.pretrain(), "Jointly trained": builder.train_jointly()}
    diagnostics = np.array([diagnose_mixing(machine) for machine in machines.values()])
    logging.info(
        "R-hat and effective samples: %s", dict(zip(machines, diagnostics.tolist(), strict=True))
    )
    labels = (
        "R-hat of the energy: 1 is best",
        f"Effective samples, of {_CHAIN_COUNT * _SWEEP_COUNT}",
    )
    figure = Figure(figsize=(10, 2), layout="constrained")
    for axes, values, label in zip(figure.subplots(1, 2), diagnostics.T, labels, strict=True):
        axes.bar_label(axes.barh(list(machines), values), fmt="%.2f")
        axes.set(xlabel=label, xmargin=0.2)
    return figure


def _plot_embeddings(context: TrainingContext, feature: Node) -> Figure:
    lexicon = context.lexicon
    speech_words = [word for word in lexicon.words if word != SILENCE]
    words = [
        word for word in speech_words if len(lexicon.states(word)) >= _PLOTTED_STATE
    ] or speech_words
    words_to_plot = _subsample(words, _MAX_WORDS)
    word_states = {word: lexicon.states(word)[:_PLOTTED_STATE][-1] for word in words_to_plot}
    clips = _subsample(context.clips.tolist(), _MAX_CLIPS)
    labels = context.collect(context.labels)
    nodes = {
        "(a) DBM learned feature": parts.on_clock(context, feature),
        "(b) With DCT, through LDA": sui.append_dct(context, feature),
    }
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for axes, (title, node) in zip(figure.subplots(1, 2), nodes.items(), strict=True):
        outputs = context.run(node, [context.utterances[clip] for clip in clips])
        frames, states = _select_frames(
            list(word_states.values()), outputs, [labels[c] for c in clips]
        )
        perplexity = min(_PERPLEXITY, len(frames) / _FRAMES_PER_NEIGHBOUR)
        points = TSNE(perplexity=perplexity, random_state=0).fit_transform(frames)
        for index, (word, state) in enumerate(word_states.items()):
            style = {"s": 10, "marker": "o" if index < _COLOR_COUNT else "x"}
            axes.scatter(*points[states == state].T, label=word.replace("$", r"\$"), **style)
        axes.set(title=title, xticks=[], yticks=[])
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _select_frames(
    target_states: list[int], outputs: list[np.ndarray], labels: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the frames of `outputs` whose label is in `target_states`, and those labels."""
    pairs = [(x[: len(y)], y[: len(x)]) for x, y in zip(outputs, labels, strict=True)]
    frames, states = map(np.concatenate, zip(*pairs, strict=True))
    is_selected = np.isin(states, target_states)
    return frames[is_selected], states[is_selected]


def _build_audio_predictors(builder: FeatureBuilder) -> dict[str, Node]:
    """Returns predictors of standardised audio from video, by name. The system uses the last."""
    joint = builder.train_jointly()
    machines = {
        "Pre-trained, mean-field": (builder.pretrain(), "mean_field"),
        "Joint training, mean-field": (joint, "mean_field"),
        "Joint training, Algorithm 1": (joint, "gibbs"),
    }
    if "prediction" in builder.settings:
        machines["Prediction training, mean-field"] = builder.train_prediction(), "mean_field"
    ridge = builder.context.fit(
        Ridge(), builder.build_video_input(), auxiliary_targets=[builder.build_audio_input()]
    )
    return {"Ridge regression": ridge} | {
        name: builder.infer_posterior(machine, method, (AUDIO,))
        for name, (machine, method) in machines.items()
    }


def _plot_inferred_audio(builder: FeatureBuilder, test: Sequence[Utterance]) -> Figure:
    targets = builder.context.run(builder.build_audio_input(), test)
    predictions = {
        name: builder.context.run(node, test)
        for name, node in _build_audio_predictors(builder).items()
    }
    r2_scores = {
        name: r2_score(np.vstack(targets), np.vstack(prediction), multioutput="variance_weighted")
        for name, prediction in predictions.items()
    }
    summary = "; ".join(f"{name} {value:.3f}" for name, value in r2_scores.items())
    logging.info("R² of inferred audio: %s", summary)

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplot_mosaic([["True", "bars"], ["Inferred", "bars"]])
    for name, frames in {"True": targets[0], "Inferred": [*predictions.values()][-1][0]}.items():
        middle = frames.reshape(len(frames), 2 * parts.MFCC_CONTEXT + 1, -1)[:, parts.MFCC_CONTEXT]
        panels[name].imshow(middle.T, origin="lower", aspect="auto", cmap="RdBu_r", clim=(-3, 3))
        panels[name].set(title=name, xlabel="Video frame", ylabel="MFCC")
    bars = panels["bars"].barh(list(r2_scores), list(r2_scores.values()))
    panels["bars"].bar_label(bars, fmt="%.3f")
    panels["bars"].set(xlabel=f"R² over {len(test)} clips", xmargin=0.2)
    return figure


def _has_audio(builder: FeatureBuilder, utterance: Utterance) -> bool:
    try:
        inputs.load_utterance(builder.build_audio_input(), builder.context.roi, utterance)
    except InputError:
        return False
    return True


def _subsample[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Returns at most `max_count` evenly spaced items."""
    return items[:: math.ceil(len(items) / max_count) or 1]
