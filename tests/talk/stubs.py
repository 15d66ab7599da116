"""A real `Session` whose model, adaptation and training are stubs that run no JAX code."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np

import dbm_jax
from dbm_jax import media, storage
from dbm_jax.hmm.hypotheses import Word
from dbm_jax.recognition.assessment import Assessment
from dbm_jax.recognition.rejection import RejectionReason
from dbm_jax.recognition.transcript import Alternative, Transcript
from dbm_jax.talk import messages, model_manager
from dbm_jax.talk.session import Session

FPS = 25
PHRASES = ["Yes, please", "I am in pain", "Call my family", "I can't breathe well"]
ROI = media.Roi("none")


def make_transcript(phrase=None, *, confidence=0.3):
    """Returns a transcript of `phrase`, or a rejection, with the other phrases as alternatives."""
    alternatives = tuple(Alternative(other, confidence) for other in PHRASES if other != phrase)
    if phrase is None:
        return Transcript(alternatives=alternatives, reason=RejectionReason.AMBIGUOUS)
    return Transcript((Word("word", 0.0, 1.0),), alternatives=alternatives, display_text=phrase)


def render_motion(frame_count):
    """Returns the frames of a dark bar that repeatedly widens and narrows."""
    half_heights = 2 + np.arange(frame_count) % 6 * 2
    is_dark = np.abs(np.arange(48) - 24) < half_heights[:, None]
    return np.where(is_dark, 40, 160).astype(np.uint8)[..., None].repeat(64, axis=2)


@dataclasses.dataclass
class StubRecognizer:
    phrases: dict
    recognize_utterance: object
    assessment: object = None
    adapted_labels: tuple = ()
    roi: media.Roi = ROI

    def save(self, directory):
        storage.write_output(directory / "model.json", repr(self.adapted_labels))


class StubTraining:
    """A training that ends only when `StubbedSession.finish_training` is called."""

    progress, elapsed_seconds, model_directory = 0.5, 1.0, None

    def __init__(self, store):
        self.recordings = store.list_recordings()

    def kill(self):
        pass

    def remove_outputs(self):
        pass


class StubbedSession:
    """Drives a session. Background jobs run only in `run_jobs`, so every order can be tested.

    Attributes:
        transcript: What the model recognizes next.
        assessment: The assessment of the next model that is trained.
        before_adaptation: Called when an adaptation is about to read its recordings.
        on_events: Called with the events of each message.
    """

    def __init__(self, directory, monkeypatch):
        self.transcript, self.assessment = make_transcript(), None
        self.before_adaptation, self.on_events = lambda: None, lambda _: None
        self._jobs, self._times = [], (index / FPS for index in itertools.count())
        executor = SimpleNamespace(submit=self._jobs.append, shutdown=lambda **_: None)
        monkeypatch.setattr(model_manager, "ThreadPoolExecutor", lambda *_: executor)
        monkeypatch.setattr(model_manager, "TrainingProcess", StubTraining)
        monkeypatch.setattr(model_manager, "_precompile", lambda recognizer, *_: recognizer)
        monkeypatch.setattr(model_manager.ModelManager, "_run_training", lambda *_: None)
        monkeypatch.setattr(model_manager.oov, "filter_synthesizable_phrases", lambda *_: [])
        monkeypatch.setattr(dbm_jax, "load", self._load_model)
        monkeypatch.setattr(dbm_jax, "adapt", self._adapt_model)
        self.session = Session(directory)
        self.store, self.models = self.session._store, self.session._models
        self.send(messages.UpdateSettings({"mouth_only": True}))
        self.send(messages.AddPhrases(PHRASES))
        for phrase in PHRASES:
            self.store.save_recording(phrase, b"video")
        self.train_model()

    def close(self):
        self.session.close()

    def send(self, message):
        events = self.session.handle_message(message)
        self.on_events(events)
        return events

    def send_frames(self, frame_count=FPS):
        """Sends frames of motion, and returns the events other than "frame_status"."""
        frames = (messages.CameraFrame(next(self._times), f) for f in render_motion(frame_count))
        events = itertools.chain.from_iterable(map(self.session.handle_message, frames))
        events = [event for event in events if event["type"] != "frame_status"]
        self.on_events(events)
        return events

    def capture_utterance(self, phrase=None, frame_count=FPS):
        """Records `phrase`, or recognizes if it is None, and returns the resulting event."""
        self.send(messages.SetCapture("hold", phrase))
        self.send_frames(frame_count)
        return self.send(messages.ReleaseHold())[-1]

    def run_jobs(self):
        while self._jobs:
            self._jobs.pop(0)()
        self.on_events([self.session.get_state()])

    def finish_training(self):
        self.models._finish_training(self.models._training, None)
        self.run_jobs()

    def train_model(self):
        self.send(messages.StartTraining())
        self.finish_training()

    def count_recordings(self):
        recordings = self.store.list_recordings()
        return [len(recordings.get(phrase, ())) for phrase in PHRASES]

    def _load_model(self, _):
        phrases = {phrase: phrase for phrase in self.store.list_recordings()}
        return StubRecognizer(phrases, lambda *_, **__: self.transcript, self.assessment)

    def _adapt_model(self, recognizer, corpus):
        self.before_adaptation()
        for utterance in corpus.utterances:
            if not utterance.video.exists():
                raise dbm_jax.InputError(f"{utterance.video}: no such file")
        labels = (*recognizer.adapted_labels, *(utterance.text for utterance in corpus.utterances))
        return dataclasses.replace(recognizer, adapted_labels=labels)


def make_assessment(confusable_pairs=(), suspects=()):
    score = SimpleNamespace(sentences=8, sentence_accuracy=75.0)
    return Assessment(score, confusable_pairs, suspects)
