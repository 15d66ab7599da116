"""Keeps the recognizer trained on the recordings. The old model serves until a new one is ready."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import dbm_jax
from dbm_jax import media, storage
from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.errors import InputError
from dbm_jax.recognition import model_directory, oov
from dbm_jax.recognition.streaming import CropStream
from dbm_jax.talk.metadata import RecordingNames
from dbm_jax.talk.phrase_store import PhraseStore
from dbm_jax.talk.recordings import NON_SPEECH
from dbm_jax.talk.training import TrainingProcess

if TYPE_CHECKING:
    from dbm_jax import Recognizer
    from dbm_jax.recognition.assessment import Assessment

type Correction = tuple[str, str]
"""A phrase and the name of a new recording of it."""

# Together these durations cover every length that an utterance is padded to.
_COMMON_SECONDS, _RARE_SECONDS = 3.0, (6.0, 12.0)


class _Snapshot(NamedTuple):
    """A model, and the recordings that it was trained on."""

    recognizer: Recognizer
    recordings: RecordingNames


class ModelManager:
    """Loads, trains and adapts the model on one worker thread. Callers must hold `lock`.

    Attributes:
        recognizer: The latest trained model, or None.
        oov_phrases: The listed phrases with no recordings that `active_recognizer` scores from
            their pronunciations.
    """

    def __init__(
        self, store: PhraseStore, lock: threading.RLock, on_change: Callable[[], None]
    ) -> None:
        self.recognizer: Recognizer | None = None
        self.oov_phrases: list[str] = []
        self._store, self._lock, self._on_change = store, lock, on_change
        self._model_directory = store.directory.model_directory
        self._executor = ThreadPoolExecutor(1, "model_manager")
        self._oov_base: Recognizer | None = None  # The model that `_oov_recognizer` extends.
        self._oov_recognizer: Recognizer | None = None
        self._training: TrainingProcess | None = None
        self._corrections: list[Correction] = []  # Made since the last training started.
        self._snapshot: _Snapshot | None = None  # The state before the latest adaptation.
        self._error = ""
        self._is_restart_pending = self._is_closed = False
        self._is_loading = (self._model_directory / "model.json").exists()
        if self._is_loading:
            self._submit_job(self._load_model)

    @property
    def active_recognizer(self) -> Recognizer | None:
        """The model to decode with: `recognizer`, extended with `oov_phrases` once that is done."""
        return self._oov_recognizer if self._oov_base is self.recognizer else self.recognizer

    @property
    def assessment(self) -> Assessment | None:
        """The cross-validation results of `recognizer`."""
        return self.recognizer.assessment if self.recognizer else None

    def get_status(self) -> dict[str, Any]:
        """Returns the "model" field of the "state" event."""
        has_changes = self._store.list_recordings() != self._store.metadata.trained_recordings
        return {
            "is_ready": self.recognizer is not None,
            "is_loading": self._is_loading,
            "is_stale": has_changes or not self.recognizer,
            "training_progress": self._training and self._training.progress,
            "error": self._error,
        }

    def start_training(self) -> None:
        """Trains on all recordings. A running training is cancelled, unless there is no model."""
        if self._training and not self.recognizer:
            self._is_restart_pending = True
            return
        self.cancel_training()
        model_directory.check_destination(self._model_directory)
        self._training, self._corrections, self._error = TrainingProcess(self._store), [], ""
        threading.Thread(target=self._run_training, args=[self._training], daemon=True).start()

    def cancel_training(self) -> None:
        """Kills the running training, if there is one."""
        if self._training:
            self._training.kill()
        self._training, self._is_restart_pending = None, False

    def retrain_after_deletion(self) -> None:
        """Retrains if the model or the running training uses a recording that was deleted.

        If that is the latest correction, the model from before it is reinstalled instead.
        """
        recordings, snapshot = self._store.list_recordings(), self._snapshot
        is_model_valid = _is_subset(self._store.metadata.trained_recordings, recordings)
        if not is_model_valid and snapshot and _is_subset(snapshot.recordings, recordings):
            self._install_model(snapshot.recognizer)
            self._store.update_metadata(trained_recordings=snapshot.recordings)
            is_model_valid = True
        in_training = self._training.recordings if self._training else {}
        if not (is_model_valid and _is_subset(in_training, recordings)):
            self._restart_training()

    @contextlib.contextmanager
    def retrain_after_restoration(self) -> Iterator[None]:
        """Retrains if the block restores recordings, unless the model still has them."""
        previous_count = sum(map(len, self._store.list_recordings().values()))
        yield
        recordings = self._store.list_recordings()
        if sum(map(len, recordings.values())) == previous_count:
            return
        if self.recognizer and recordings == self._store.metadata.trained_recordings:
            self.cancel_training()
        elif self.recognizer or self._training:
            self._restart_training()

    def add_correction(self, phrase: str, recording: str) -> None:
        """Adapts the model to a new recording, or retrains if it does not know `phrase`."""
        self._corrections.append((phrase, recording))
        self._submit_job(lambda: self._apply_correction(phrase, recording))

    def rename_phrase(self, old: str, new: str) -> None:
        """Replaces the phrase `old` with `new` in the model and in the running training."""
        self._corrections = [(new if p == old else p, name) for p, name in self._corrections]
        if self.recognizer and old in self.recognizer.phrases.values():
            phrases = {text: new if p == old else p for text, p in self.recognizer.phrases.items()}
            if assessment := self.assessment:
                pairs = [
                    (new if first == old else first, new if second == old else second)
                    for first, second in assessment.confusable_pairs
                ]
                assessment = dataclasses.replace(assessment, confusable_pairs=pairs)
            self._install_model(
                dataclasses.replace(self.recognizer, phrases=phrases, assessment=assessment)
            )
        if self._training:
            self._restart_training()

    def schedule_oov_update(self) -> None:
        """Rebuilds `active_recognizer` in the background, for the current phrase list."""
        self._submit_job(self._update_oov_phrases)

    def unload_model(self) -> None:
        """Cancels training and drops the model, so that no running job saves it again."""
        self.cancel_training()
        self.recognizer = self._oov_base = self._oov_recognizer = self._snapshot = None
        self.oov_phrases, self._corrections, self._error, self._is_loading = [], [], "", False

    def close(self) -> None:
        """Unloads the model and cancels the queued jobs."""
        self._is_closed = True
        self.unload_model()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _restart_training(self) -> None:
        self.cancel_training()
        with contextlib.suppress(InputError):  # There may be no recordings left.
            self.start_training()

    def _submit_job(self, job: Callable[[], None]) -> None:
        def run_job() -> None:
            try:
                job()
            except (InputError, OSError) as error:
                self._error = str(error)
            except Exception:
                if self._is_closed:  # The interpreter is shutting down.
                    return
                logging.exception("Updating the model failed.")
                self._error = "Something went wrong; the terminal has the details."
            self._on_change()

        with contextlib.suppress(RuntimeError):  # The executor has been shut down.
            self._executor.submit(run_job)

    def _load_model(self) -> None:
        try:
            recognizer = _precompile(dbm_jax.load(self._model_directory))
            with self._lock:
                if self._is_loading:
                    self.recognizer = recognizer
        finally:
            self._is_loading = False
        self._update_oov_phrases()
        self._precompile_rare_paths()

    def _update_oov_phrases(self) -> None:
        with self._lock:
            base, recordings = self.recognizer, self._store.list_recordings()
            unrecorded = [p for p in self._store.metadata.phrases if p not in recordings]
        if not base:
            return
        phrases = oov.filter_synthesizable_phrases(
            base, [p for p in unrecorded if p not in base.phrases.values()]
        )
        extended = _precompile(oov.add_phrases(base, phrases)) if phrases else base
        with self._lock:
            if self.recognizer is base:
                self.oov_phrases = [p for p in phrases if p in extended.phrases.values()]
                self._oov_base, self._oov_recognizer = base, extended

    def _run_training(self, training: TrainingProcess) -> None:
        error = training.run()
        self._submit_job(lambda: self._finish_training(training, error))

    def _finish_training(self, training: TrainingProcess, error: str | None) -> None:
        try:
            with self._lock:  # Waits for any edit that made `training` fail to cancel it.
                is_current = self._training is training
            if is_current:
                if error is not None:
                    raise InputError(error)
                self._install_trained_model(training)
        finally:
            training.remove_outputs()
            with self._lock:
                if self._training is training:
                    self._training = None
                    if self._is_restart_pending:
                        self._restart_training()
        self._precompile_rare_paths()

    def _install_trained_model(self, training: TrainingProcess) -> None:
        """Installs the model of `training`, adapted to the corrections made while it ran."""
        recognizer = _precompile(dbm_jax.load(training.model_directory))
        recognizer, applied = self._adapt_model(recognizer, list(self._corrections))
        with self._lock:
            if self._training is training:
                self._install_model(recognizer)
                self._store.update_metadata(
                    trained_recordings=_merge_corrections(training.recordings, applied),
                    training_seconds=training.elapsed_seconds,
                )

    def _apply_correction(self, phrase: str, recording: str) -> None:
        """Installs an adapted model, unless the model is replaced or unloaded meanwhile."""
        base = self.recognizer
        if not base or recording in self._store.metadata.trained_recordings.get(phrase, ()):
            return
        recognizer, applied = self._adapt_model(base, [(phrase, recording)])
        with self._lock:
            if self.recognizer is not base:
                return
            if recording not in self._store.list_recordings().get(phrase, ()):
                return
            if not applied:
                self.start_training()
                return
            trained = self._store.metadata.trained_recordings
            self._install_model(recognizer)
            self._store.update_metadata(trained_recordings=_merge_corrections(trained, applied))
            self._snapshot = _Snapshot(base, trained)

    def _adapt_model(
        self, recognizer: Recognizer, corrections: Sequence[Correction]
    ) -> tuple[Recognizer, list[Correction]]:
        """Returns the adapted model, and the `corrections` that exist and have a known phrase.

        It runs without the lock, so it starts again if a recording is moved or deleted meanwhile.
        """
        texts = {phrase: text for text, phrase in recognizer.phrases.items()}

        def find_utterances() -> dict[Correction, Utterance]:
            with self._lock:
                paths = self._store.find_recordings()
            return {
                (phrase, name): Utterance(name, paths[phrase][name], texts[phrase])
                for phrase, name in corrections
                if phrase in texts and name in paths.get(phrase, ())
            }

        while utterances := find_utterances():
            corpus = Corpus("folders", self._store.root, tuple(utterances.values()))
            try:
                adapted = dbm_jax.adapt(recognizer, corpus)
            except InputError, OSError:
                if find_utterances() == utterances:
                    raise
                continue
            if find_utterances() == utterances:
                return dataclasses.replace(adapted, assessment=recognizer.assessment), [*utterances]
        return recognizer, []

    def _precompile_rare_paths(self) -> None:
        """Compiles adaptation, by running one and discarding it, and long utterances."""
        self._on_change()
        trained = self._store.metadata.trained_recordings
        examples = [(p, names[-1]) for p, names in trained.items() if p != NON_SPEECH]
        if self.recognizer and not self._training:
            with contextlib.suppress(InputError, OSError):
                self._adapt_model(self.recognizer, examples[:1])
            for seconds in _RARE_SECONDS:
                if self.recognizer and not self._corrections:  # Queued corrections have priority.
                    _precompile(self.recognizer, seconds)

    def _install_model(self, recognizer: Recognizer) -> None:
        """Saves and activates `recognizer`."""
        if self._model_directory.exists():
            recognizer.save(self._model_directory)
        else:  # `dbm-jax train` would read a directory with no model.json as a phrase.
            with storage.create_directory_atomically(self._model_directory) as temporary_directory:
                recognizer.save(temporary_directory)
        self.recognizer, self._error, self._snapshot = recognizer, "", None
        self.schedule_oov_update()


def _precompile(recognizer: Recognizer, seconds: float = _COMMON_SECONDS) -> Recognizer:
    """Compiles offline and streaming decoding by running `recognizer` on noise, and returns it."""
    roi = recognizer.roi
    shape = (round(seconds * roi.fps), roi.height, roi.width)
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    recognizer.recognize_utterance({"video": noise})
    CropStream(recognizer).push(media.CropChunk(noise, np.ones(len(noise), bool)))
    return recognizer


def _merge_corrections(
    recordings: RecordingNames, corrections: Sequence[Correction]
) -> RecordingNames:
    merged = {phrase: list(names) for phrase, names in recordings.items()}
    for phrase, name in corrections:
        if name not in merged.setdefault(phrase, []):
            merged[phrase].append(name)
    return merged


def _is_subset(subset: RecordingNames, superset: RecordingNames) -> bool:
    return all(set(names) <= set(superset.get(phrase, ())) for phrase, names in subset.items())
