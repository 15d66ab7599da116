"""`TrainingContext`, the argument of a recipe: it exposes a dataset as nodes and fits stages."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import logging
from ml_collections import ConfigDict

from dbm_jax import media, parallel, pipeline
from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.engine import executor
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.sharding import Mesh
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.errors import InputError
from dbm_jax.features.dct import Dct
from dbm_jax.features.geometry import CenterCrop
from dbm_jax.features.synchrony import Synchrony, detect_matching_audio
from dbm_jax.features.temporal import TruncateFeatures
from dbm_jax.fitting.dataset import (
    Dataset,
    list_streams,
    make_roi,
    read_dataset,
    read_features,
    read_mfccs,
)
from dbm_jax.fitting.held_out import Split, Splitter
from dbm_jax.hmm import graphs
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hmm.stages import ForcedAlignment
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs
from dbm_jax.stage import Learner, Params, Stage

_MIN_SYNCHRONY_CLIPS = 8
"""With fewer clips the synchrony test is unreliable, so `data.sound="auto"` ignores the audio."""


class Alignment(NamedTuple):
    """A lexicon, and the HMM state of each frame of each transcribed clip.

    Attributes:
        labels: The states from forced alignment.
        uniform: The states from dividing each clip's speech evenly, for a flat start.
        skipped: An error message for each clip that could not be aligned.
    """

    lexicon: Lexicon
    labels: Node
    uniform: Node
    skipped: tuple[str, ...] = ()


type Aligner = Callable[[TrainingContext], Alignment]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrainingContext:
    """Fits stages on a dataset. Contexts derived from one another never repeat a fit.

    Attributes:
        clips: The indices of the clips that `fit` trains on by default.
        crops: The value of `video`, or None if the dataset was read without video.
        aligner: Computes `alignment` on first use, from all of the dataset's transcribed clips.
        warm_start: The same recipe's scorer from a cross-validation fold, if any. A learner
            with a `get_warm_start_learner` continues from its counterpart there.
        cache: The results of `memoize`, shared with the contexts from `select_clips`.
    """

    config: ConfigDict
    dataset: Dataset
    clips: np.ndarray
    crops: Node | None
    loader: DataLoader
    trainer: StageTrainer
    aligner: Aligner
    warm_start: Node | None = None
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def fit(
        self,
        stage: Stage,
        *inputs: Node,
        auxiliary_targets: Sequence[Node] = (),
        labels: Node | None = None,
        graphs: Node | None = None,
        start: Params | None = None,
        clips: Sequence[int] | np.ndarray | None = None,
        views: Sequence[Node] = (),
    ) -> Node:
        """Returns a node that applies `stage` to `inputs`, trained first if it is a `Learner`.

        Args:
            stage: The stage to add.
            *inputs: Its input streams.
            auxiliary_targets: Streams that follow `inputs` in the batch, in training only.
            labels: The states for `Batch.labels`.
            graphs: The transcript graphs for `Batch.graphs`.
            start: The parameters for a learner's `init`, or a plain stage's own parameters.
            clips: The indices of the clips to train on. The default is `self.clips`.
            views: Augmented versions of an upstream node. It also trains on each of these.
        """
        params = start or {}
        if isinstance(stage, Learner):
            stage, params = self._find_warm_start(stage, inputs) or (stage, params)
            variants = [
                inputs,
                *(tuple(node.insert_view(view) for node in inputs) for view in views),
            ]
            batch_specs = [
                BatchSpec((*streams, *auxiliary_targets), labels, graphs) for streams in variants
            ]
            indices = self.clips if clips is None else np.asarray(clips)
            split = Split(indices, indices[:0])
            if stage.schedule.updates:
                split = self.splitter.split_for_early_stopping(indices, jax.process_count())
            params = self.trainer.fit(stage, batch_specs, split.train, params, split.validation)
        return Node(stage, inputs, params)

    def force_align(self, scorer: Node, graphs: Node) -> Node:
        """Returns the state of each frame on the best path of `scorer` through `graphs`."""
        return self.fit(ForcedAlignment(), scorer, graphs, start={"loops": scorer.params["loops"]})

    def select_clips(self, clips: np.ndarray) -> TrainingContext:
        """Returns a context that trains on `clips` only, with the same alignment."""
        return dataclasses.replace(self, clips=clips)

    def add_transcripts(self, texts: dict[int, str], aligner: Aligner) -> TrainingContext:
        """Returns a context that also trains on the unlabelled clips transcribed in `texts`."""
        return dataclasses.replace(
            self,
            dataset=self.dataset.add_transcripts(texts),
            clips=np.union1d(self.clips, np.array(list(texts), int)),
            aligner=aligner,
            cache={"audio": self._audio},
        )

    def memoize[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Returns `compute()`, which runs once for each `key` and dataset."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    @property
    def utterances(self) -> tuple[Utterance, ...]:
        """The utterance of each clip index."""
        return self.dataset.utterances

    @property
    def roi(self) -> media.Roi:
        """The crop settings of `video`."""
        return self.dataset.roi

    @property
    def splitter(self) -> Splitter:
        """The selector of held-out clips for this dataset."""
        return Splitter(self.utterances, self.dataset.fingerprints)

    @property
    def video(self) -> Node:
        """The mouth crops with their margin, `[B, T, H, W]` in uint8."""
        if self.crops is None:
            raise InputError(
                f"the system requires video, but the corpus was read as {self.dataset.stream}"
            )
        return self.crops

    @property
    def mouth(self) -> Node:
        """The mouth crops without their margin."""
        return self.fit(CenterCrop(self.config.roi.height, self.config.roi.width), self.video)

    @property
    def audio(self) -> Node:
        """MFCCs at 100 Hz. A clip for which `has_audio` is false has length zero."""
        return self._audio[0]

    @property
    def has_audio(self) -> np.ndarray:
        """Whether each clip has audio of its own speaker's speech."""
        return self._audio[1]

    @property
    def features(self) -> Node:
        """Precomputed features. An unlabelled clip has length zero."""
        return self.memoize("features", self._load_features)

    @property
    def alignment(self) -> Alignment:
        """The alignment of all transcribed clips, whichever of them `clips` selects."""
        whole = dataclasses.replace(self, clips=self.dataset.clips, warm_start=None)
        return self.memoize("alignment", lambda: self.aligner(whole))

    @property
    def lexicon(self) -> Lexicon:
        """The HMM states of each word."""
        return self.alignment.lexicon

    @property
    def labels(self) -> Node:
        """The force-aligned state of each frame."""
        return self.alignment.labels

    @property
    def speech_seconds(self) -> float:
        """The total duration of the frames that are not aligned to silence."""

        def count_speech_frames() -> int:
            labels = np.concatenate(self.collect(self.labels))
            return int(np.sum(labels >= self.lexicon.silence_state_count))

        return self.memoize("speech frames", count_speech_frames) / self.config.features.rate

    def add_transcript_graphs(
        self, lexicon: Lexicon, *, pause_weight: float = -5.0, min_state_count: int = 0
    ) -> Node:
        """Returns a source of each clip's transcript graph. No path fits an unlabelled clip.

        Args:
            lexicon: The states of each word.
            pause_weight: The log-weight of a silence between words.
            min_state_count: If nonzero, the graphs are padded to a bucket at least this large.
        """
        transcripts = {clip: self.utterances[clip].words for clip in self.dataset.clips}
        row_indices = {words: row for row, words in enumerate(sorted(set(transcripts.values())), 1)}
        stacked = graphs.compile_transcript_graphs(
            [(), *row_indices], lexicon, pause_weight=pause_weight
        )
        if min_state_count:
            stacked = graphs.pad_graph(stacked, min_state_count=min_state_count)
        rows = np.zeros(len(self.utterances), int)
        rows[list(transcripts)] = [row_indices[words] for words in transcripts.values()]
        return self.loader.add_graphs(stacked, rows)

    def add_frames(self, clips: Sequence[np.ndarray], rate: float) -> Node:
        """Returns a source of precomputed frames, such as labels, from one array for each clip."""
        return self.loader.add_frames(f"given-{pipeline.compute_digest(clips)}", rate, clips)

    def collect(self, node: Node) -> list[np.ndarray]:
        """Returns the output of `node` for every clip of the dataset, all held in memory."""
        return self.loader.collect(node)

    def run(self, node: Node, utterances: Sequence[Utterance]) -> list[np.ndarray]:
        """Returns the output of `node` for each of `utterances`, in the dataset or not."""

        def run_utterance(utterance: Utterance) -> np.ndarray:
            clip = inputs.load_utterance(node, self.roi, utterance)
            return pipeline.unpad_clips(executor.run_clip(node, clip))[0]

        return list(parallel.prefetch_map(run_utterance, utterances))

    def _find_warm_start(
        self, stage: Learner, inputs: tuple[Node, ...]
    ) -> tuple[Learner, Params] | None:
        """Returns the learner and parameters to continue from, if exactly one node matches."""
        if self.warm_start is None or (learner := stage.get_warm_start_learner()) is None:
            return None

        def get_stage_types(node: Node) -> list[type]:
            return [type(upstream.stage) for upstream in node.lineage]

        expected = get_stage_types(Node(stage, inputs))
        matches = [node for node in self.warm_start.lineage if get_stage_types(node) == expected]
        return (learner, matches[0].params) if len(matches) == 1 else None

    def _load_features(self) -> Node:
        seconds = self.dataset.seconds.copy()
        seconds[self.dataset.unlabelled] = 0
        rate = self.config.data.feature_rate
        store, source = read_features(self.utterances, seconds, rate, self.roi)
        self.loader.add_store(source.name, store)
        return Node(source)

    @property
    def _audio(self) -> tuple[Node, np.ndarray]:
        return self.memoize("audio", self._load_audio)

    def _load_audio(self) -> tuple[Node, np.ndarray]:
        mode = self.config.data.sound
        if mode == "never" and self.dataset.stream == "audio":
            raise InputError("data.sound is 'never', but there is only audio to train on")
        seconds = self.dataset.seconds * (mode != "never")
        store, has_audio, origin = read_mfccs(self.utterances, seconds)
        if mode == "auto" and self.crops and has_audio.any():
            indices, audio = np.flatnonzero(has_audio), self.loader.add_store("any sound", store)
            has_audio[indices] = self._detect_own_speech(audio, indices)
            logging.info(
                "Audio is the speaker's speech in %d of %d clips.", has_audio.sum(), len(seconds)
            )
        store.discard(np.flatnonzero(~has_audio))
        return self.loader.add_store("audio", store, kind=origin), has_audio

    def _detect_own_speech(self, audio: Node, clips: np.ndarray) -> np.ndarray:
        """Returns whether each clip's audio is synchronous with its lips, by a two-fold test."""
        if len(clips) < _MIN_SYNCHRONY_CLIPS:
            return np.zeros(len(clips), bool)
        dct = self.fit(Dct(self.config.features.dct), self.mouth)
        folds = [self.collect(self.fit(Synchrony(), dct, audio, clips=clips[i::2])) for i in (1, 0)]
        energy = self.collect(self.fit(TruncateFeatures(1), audio))
        projections = [folds[index % 2][clip] for index, clip in enumerate(clips)]
        return detect_matching_audio(projections, np.array([energy[clip].std() for clip in clips]))


def create_context(
    config: ConfigDict,
    corpus: Corpus,
    *,
    checkpoint_directory: Path,
    aligner: Aligner,
    unlabelled: Corpus | None = None,
    roi: media.Roi | None = None,
    held_out: Sequence[Utterance] = (),
    stream: str = "",
) -> TrainingContext:
    """Reads a corpus, and returns a context that trains on all of its readable clips.

    Args:
        config: The settings.
        corpus: The transcribed clips.
        checkpoint_directory: Where fitted stages are stored and looked up.
        aligner: Computes the lexicon and the labels; usually `alignment.align`.
        unlabelled: Further clips, whose transcripts are ignored.
        roi: The crop settings. The default is `make_roi(config, corpus)`.
        held_out: Utterances for tuning only.
        stream: The value of `Dataset.stream`. The default is the first of `list_streams(corpus)`.
    """
    stream, feature_rate = stream or list_streams(corpus)[0], config.data.feature_rate
    if stream == "features":
        if not math.isclose(corpus.feature_rate or feature_rate, feature_rate, rel_tol=1e-3):
            raise InputError(
                f"{corpus.root}: its features have {corpus.feature_rate:g} frames per second, but "
                f"data.feature_rate is {feature_rate:g}; "
                f"pass --config.data.feature_rate={corpus.feature_rate:g}"
            )
        logging.info("Features have %g frames per second (data.feature_rate).", feature_rate)
    roi = roi or make_roi(config, corpus)
    dataset, crops = read_dataset(
        corpus, roi, unlabelled, held_out, stream=stream, feature_rate=feature_rate
    )
    loader = DataLoader(dataset.seconds, media.get_cache_directory(), Mesh(config.mesh.model))
    trainer = StageTrainer(
        loader,
        checkpoint_directory=checkpoint_directory,
        seed=config.seed,
        checkpoint_seconds=config.checkpoint_seconds,
    )
    video = loader.add_store("video", crops) if stream == "video" else None
    return TrainingContext(config, dataset, dataset.clips, video, loader, trainer, aligner)
