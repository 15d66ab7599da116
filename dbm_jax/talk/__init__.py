"""`dbm-jax talk`: a web page that records a user's phrases and speaks those that they mouth.

The page sends camera frames and commands (`messages`) over one WebSocket. `server` passes them to a
`session.Session`, which combines `capture` (segments utterances), `phrase_store` (persists phrases
and recordings) and `model_manager` (keeps the recognizer trained on them).
"""
