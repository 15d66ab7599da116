"""Procedurally generated audio-visual speech, so that every system runs without a download.

Phone targets (`phones`) are blended into articulator trajectories (`speaker`), rendered as video
(`face`) and audio (`voice`), and encoded as a corpus (`recording`).

Results on synthetic speakers test the code and distinguish systems. They do not predict accuracy on
real faces.
"""

from dbm_jax.corpora.synthetic.recording import generate, generate_population

__all__ = ["generate", "generate_population"]
