"""Locations of the repository's files that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests" / "fixtures" / "models"
RELEASED_MANUAL = ROOT / "tests" / "fixtures" / "released_manual"
