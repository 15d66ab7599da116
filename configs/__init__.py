"""Experiment configs for `python -m dbm_jax.launch --config=configs/NAME.py`."""
