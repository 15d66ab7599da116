from dbm_jax.recognition.rejection import RejectionReason
from dbm_jax.recognition.transcript import Alternative, Transcript
from dbm_jax.talk.conversation import Conversation


def test_rejection_offers_three_listed_alternatives_and_replaces_the_previous_rejection():
    alternatives = tuple(Alternative(text, 0.1) for text in ("a", "deleted", "b", "c", "d"))
    transcript = Transcript(alternatives=alternatives, reason=RejectionReason.AMBIGUOUS)
    conversation = Conversation()
    conversation.add_selection("a")
    for _ in range(2):
        turn = conversation.add_transcript(transcript, None, phrases=["a", "b", "c", "d"])
    assert (turn.phrase, turn.rejection_reason) == ("", "toss-up")
    assert turn.alternatives == ["a", "b", "c"]
    assert [turn.phrase for turn in conversation.turns] == ["a", ""]


def test_non_speech_neither_replaces_a_recent_turn_nor_is_correctable():
    conversation, no_motion = Conversation(), Transcript(reason=RejectionReason.NO_MOTION)
    improbable = Transcript(
        alternatives=(Alternative("a", 0.01),), reason=RejectionReason.OUT_OF_GRAMMAR
    )
    assert conversation.should_ignore(no_motion) and not conversation.should_ignore(improbable)
    conversation.add_selection("a")
    assert conversation.should_ignore(improbable)
    conversation.add_transcript(no_motion, "utterance", phrases=["a"])
    assert conversation.last_utterance is None
