"""Tests of recording and recognition with simulated frame times and no browser."""

import datetime
import itertools
import threading

import numpy as np
import pytest

import dbm_jax
from dbm_jax import storage
from dbm_jax.media.frames import read_frames
from dbm_jax.talk import messages
from dbm_jax.talk.messages import CameraFrame, SelectPhrase, SetCapture
from dbm_jax.talk.session import Session

FPS = 25
TEXTS = {"Good morning!": "good morning", "Water": "more water please", "Thanks": "thank you"}


@pytest.fixture
def session(tmp_path):
    session = Session(tmp_path / "Ann")
    session.handle_message(messages.UpdateSettings({"mouth_only": True}))
    session.handle_message(messages.AddPhrases(list(TEXTS)))
    yield session
    session.close()


@pytest.fixture
def send_frames(session):
    """A function that sends consecutive frames, and returns all events but status updates."""
    times = (index / FPS for index in itertools.count())

    def send_frames(frames):
        replies = [session.handle_message(CameraFrame(next(times), frame)) for frame in frames]
        events = itertools.chain.from_iterable(replies)
        return [event for event in events if event["type"] not in ("frame_status", "state")]

    return send_frames


def wait_until(session, predicate):
    state_changed = threading.Event()
    session.on_state_change = state_changed.set
    while not predicate(state := session.get_state()):
        assert not state["model"]["error"]
        state_changed.wait(1)
        state_changed.clear()


def is_model_current(state):
    model = state["model"]
    return model["is_ready"] and model["training_progress"] is None and not model["is_stale"]


def get_duration(session, saved_event):
    path = session._store.get_path(saved_event["phrase"], saved_event["recording"])
    return [*read_frames(path, image_fps=FPS)][-1].time


def get_types(events):
    return [event["type"] for event in events]


@pytest.mark.parametrize("noise_std", [0, 8])
def test_endpoint_mode_ignores_rest_and_saves_one_utterance(
    session, speaker, send_frames, noise_std
):
    def add_noise(frames):
        noise = np.random.default_rng(0).normal(0, noise_std, frames.shape)
        return np.clip(frames + noise, 0, 255).astype(np.uint8)

    session.handle_message(SetCapture("endpoint", "Water"))
    assert send_frames(add_noise(speaker.render_rest(12))) == []
    frames = speaker.render_utterance("more water please", trailing_seconds=0)
    (event,) = send_frames(add_noise(np.concatenate([frames, speaker.render_rest(2)])))
    assert event["type"] == "recording_saved"
    assert -0.5 < get_duration(session, event) - len(frames) / FPS < 1
    assert send_frames(speaker.render_utterance("thank you")) == []


def test_hold_mode_ends_at_release_and_a_short_press_endpoints(session, speaker, send_frames):
    send_frames(speaker.render_rest(1))
    session.handle_message(SetCapture("hold", "Water"))
    frames = speaker.render_utterance("thank you", trailing_seconds=2)
    assert send_frames(frames) == []
    event = session.handle_message(messages.ReleaseHold())[-1]
    assert get_duration(session, event) == pytest.approx(len(frames) / FPS + 0.3, abs=0.1)
    session.handle_message(SetCapture("hold", "Water"))
    assert get_types(session.handle_message(messages.ReleaseHold())) == ["state"]
    assert get_types(send_frames(speaker.render_utterance("thank you"))) == ["recording_saved"]


@pytest.mark.parametrize("noise_std", [0, 8])
def test_recording_in_which_the_lips_only_part_is_rejected(
    session, speaker, send_frames, noise_std
):
    rest, frames = speaker.rest_frame.astype(float), speaker.render_utterance("ah")
    open_mouth = max(frames, key=lambda frame: (frame - rest).std())
    weights = np.clip(np.arange(-25, 50) / 6, 0, 1)[:, None, None]
    parting = np.random.default_rng(0).normal(rest + weights * (open_mouth - rest), noise_std)
    session.handle_message(SetCapture("endpoint", "Water"))
    (event,) = send_frames(np.clip(parting, 0, 255).astype(np.uint8))
    assert event == {"type": "recording_rejected", "message": "The lips hardly moved."}


def test_timed_mode_records_non_speech_for_five_seconds(session, speaker, send_frames):
    session.handle_message(SetCapture("timed", ""))
    (event,) = send_frames(speaker.render_rest(6))
    assert session.get_state()["non_speech_recordings"] == [event["recording"]]
    assert get_duration(session, event) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("mouth_only", "indices", "cause"), [(False, range(50), "face"), (True, [0, 1, 31], "froze")]
)
def test_recording_with_no_face_or_a_frame_gap_is_rejected(
    session, speaker, mouth_only, indices, cause
):
    session.handle_message(messages.UpdateSettings({"mouth_only": mouth_only}))
    session.handle_message(SetCapture("hold", "Water"))
    for index in indices:
        session.handle_message(CameraFrame(index / FPS, speaker.rest_frame))
    event = session.handle_message(messages.ReleaseHold())[-1]
    assert event["type"] == "recording_rejected" and cause in event["message"]
    assert not any(phrase["recordings"] for phrase in session.get_state()["phrases"])


def test_model_lifecycle_from_training_to_deletion(session, speaker, send_frames):
    def recognize(text):
        session.handle_message(SetCapture("endpoint"))
        (event,) = send_frames(speaker.render_utterance(text))
        return event["turn"]

    def get_phrase_field(name):
        return [phrase[name] for phrase in session.get_state()["phrases"]]

    root = session._store.root
    foreign_names = ["_model/Thumbs.db", "Family videos/wedding.mp4", "Old phrase/Thumbs.db"]
    for name in foreign_names:
        storage.replace_file(root / name, b"foreign")
    send_frames(speaker.render_rest(1))
    for phrase, text in TEXTS.items():
        session.handle_message(SetCapture("endpoint", phrase))
        send_frames(speaker.render_utterance(text))
    session.handle_message(messages.StartTraining())
    wait_until(session, is_model_current)
    session.handle_message(messages.UpdateSettings({"strictness": 0.0}))
    assert [recognize(text).phrase for text in TEXTS.values()] == list(TEXTS)
    assert list(map(len, get_phrase_field("recordings"))) == [1, 1, 1]

    session.handle_message(messages.AddPhrases(["Thank water", "Zxqv"]))
    wait_until(session, lambda state: state["phrases"][3]["is_oov"])
    assert get_phrase_field("is_oov")[3:] == [True, False]
    assert recognize("thank water").phrase == "Thank water"
    for phrase in ("Thank water", "Zxqv"):
        session.handle_message(messages.DeletePhrase(phrase))

    session.handle_message(messages.RenamePhrase("Water", "A drink?"))
    turn = recognize("more water please")
    assert turn.phrase == "A drink?"
    with session._lock:  # The second correction replaces the first before adaptation starts.
        session.handle_message(SelectPhrase("Thanks", turn.id))
        session.handle_message(SelectPhrase("A drink?", turn.id))
    assert list(map(len, get_phrase_field("recordings"))) == [1, 2, 1]
    wait_until(session, is_model_current)
    assert len(dbm_jax.load(root / "_model").training_fingerprints) == 4

    session.handle_message(messages.UpdateSettings({"strictness": 0.1}))
    session.handle_message(SetCapture("continuous"))
    first_frames = speaker.render_utterance("thank you", trailing_seconds=4)
    events = send_frames(np.concatenate([first_frames, speaker.render_utterance("good morning")]))
    assert [event["turn"].phrase for event in events] == ["Thanks", "Good morning!"]

    model_json = (root / "_model" / "model.json").read_bytes()
    session.handle_message(messages.DeletePhrase("Thanks"))
    assert session.get_state()["model"]["training_progress"] is not None
    turn = recognize("thank you")
    assert "Thanks" not in (turn.phrase, *turn.alternatives)
    session.handle_message(messages.CancelTraining())
    assert recognize("good morning").phrase == "Good morning!"
    assert (root / "_model" / "model.json").read_bytes() == model_json

    assert not session.get_state()["is_refresh_due"]
    session._store.update_metadata(last_refresh_date=datetime.date(2020, 1, 1))
    assert session.get_state()["is_refresh_due"]
    assert not session.handle_message(messages.MarkRefreshed())[0]["is_refresh_due"]

    event = session.handle_message(messages.DeleteAll())[-1]
    assert sorted(event["remaining_names"]) == sorted(foreign_names)
    assert {(root / name).read_bytes() for name in foreign_names} == {b"foreign"}


def test_training_error_is_reported(session):
    session._store.save_recording("Water", b"not a video")
    session.handle_message(messages.StartTraining())
    wait_until(session, lambda state: state["model"]["error"])
    assert "cannot be used" in session.get_state()["model"]["error"]


def test_foreign_file_in_place_of_the_model_is_refused_before_training(session):
    storage.replace_file(session._store.root / "_model" / "model.json", b"foreign")
    session._store.save_recording("Water", b"video")
    state, event = session.handle_message(messages.StartTraining())
    assert state["model"]["training_progress"] is None
    assert event["type"] == "error" and "model.json" in event["message"]
