"""Tests of corrections, retraining and review, with a stub model and a fixed order of jobs."""

import pytest

from dbm_jax import storage
from dbm_jax.talk import messages
from dbm_jax.talk.messages import SelectPhrase
from dbm_jax.talk.phrase_store import PhraseStore
from tests.talk.stubs import PHRASES, make_assessment, make_transcript

YES, PAIN, FAMILY, BREATHE = PHRASES
UP_TO_DATE = {"is_ready": True, "is_stale": False, "training_progress": None, "error": ""}


def assert_up_to_date(app, adapted_labels=()):
    assert app.session.get_state()["model"].items() >= UP_TO_DATE.items()
    assert app.models.recognizer.adapted_labels == adapted_labels
    assert (app.store.root / "_model" / "model.json").read_text() == repr(adapted_labels)


@pytest.mark.parametrize(
    ("command", "expected_phrase"), [(messages.UndoCorrection, YES), (messages.DismissTurn, "")]
)
def test_retracted_correction_leaves_no_recording_and_reinstalls_the_model(
    app, command, expected_phrase
):
    app.transcript = make_transcript(YES)
    turn = app.capture_utterance()["turn"]
    app.send(SelectPhrase(PAIN, turn.id))
    app.run_jobs()
    assert_up_to_date(app, (PAIN,))
    (state,) = app.send(command(turn.id))
    assert_up_to_date(app)
    assert (turn.phrase, turn.alternatives) == (expected_phrase, PHRASES[1:])
    assert (app.count_recordings(), state["non_speech_recordings"]) == ([1, 1, 1, 1], [])


@pytest.mark.parametrize("timing", ["before", "during", "after"])
def test_second_correction_replaces_the_first_at_any_point_of_its_adaptation(app, timing):
    turn = app.capture_utterance()["turn"]
    app.send(SelectPhrase(PAIN, turn.id))
    errors = []
    app.session.on_state_change = lambda: errors.append(app.session.get_state()["model"]["error"])
    if timing == "during":
        app.before_adaptation = lambda: app.send(SelectPhrase(FAMILY, turn.id))
    if timing != "before":
        app.run_jobs()
    app.send(SelectPhrase(FAMILY, turn.id))
    app.run_jobs()
    assert_up_to_date(app, (FAMILY,))
    assert (app.count_recordings(), set(errors)) == ([1, 1, 2, 1], {""})


def test_correction_undone_while_a_trained_model_adapts_to_it_keeps_that_model(app):
    turn = app.capture_utterance()["turn"]
    app.send(messages.StartTraining())
    app.send(SelectPhrase(PAIN, turn.id))
    previous_recognizer = app.models.recognizer
    app.before_adaptation = lambda: app.send(messages.UndoCorrection(turn.id))
    app.finish_training()
    assert_up_to_date(app)
    assert app.models.recognizer is not previous_recognizer


def test_corrections_stay_marked_after_a_rename_and_a_restart(app):
    turn = app.capture_utterance()["turn"]
    app.send(SelectPhrase(PAIN, turn.id))
    app.send(messages.RenamePhrase(PAIN, "It hurts"))
    app.close()
    store = PhraseStore(app.store.root)
    assert store.metadata.corrections == store.list_recordings()["It hurts"][1:] == [turn.recording]


def test_restoring_cancels_a_needless_training_or_retrains(app):
    app.send(messages.DeletePhrase(PAIN))
    app.send(messages.Undo())
    assert_up_to_date(app)
    (state,) = app.send(messages.DeletePhrase(PAIN))
    app.finish_training()
    app.send(messages.RestoreDeleted(state["trash"][0].id))
    app.finish_training()
    assert sorted(app.models.recognizer.phrases.values()) == sorted(PHRASES)


def test_training_succeeds_beside_files_that_delete_all_left(app):
    for name in (f"{YES}/Thumbs.db", f"{PAIN}/Thumbs.db", "_model/Thumbs.db", "Thumbs.db"):
        storage.replace_file(app.store.root / name, b"foreign")
    app.send(messages.DeleteAll())
    app.send(messages.AddPhrases([YES, "New"]))
    for phrase in (YES, "New"):
        app.capture_utterance(phrase)
    assert {u.display_text for u in app.store.build_corpus().utterances} == {YES, "New"}
    app.train_model()
    assert_up_to_date(app)


def test_confused_phrases_are_ranked_by_pairs_and_corrections(app):
    app.assessment = make_assessment([(FAMILY, BREATHE), (BREATHE, "deleted"), (BREATHE, YES)])
    app.train_model()
    assert app.session.get_state()["confused_phrases"] == [BREATHE, FAMILY, YES]
    for _ in range(2):
        app.send(SelectPhrase(PAIN, app.capture_utterance()["turn"].id))
    (state,) = app.send(messages.RenamePhrase(FAMILY, "Phone home"))
    assert state["confused_phrases"] == [PAIN, BREATHE, "Phone home", YES]


def test_review_lists_a_much_shorter_recording(app):
    events = [app.capture_utterance(PAIN, frame_count) for frame_count in (50, 15, 42)]
    (outlier,) = app.session.get_state()["outliers"]
    assert (outlier["recording"], outlier["phrase"]) == (events[1]["recording"], PAIN)
