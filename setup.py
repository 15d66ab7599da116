"""Installs the package, with the top-level configs inside it so that they load by name."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["dbm_jax*"]), "dbm_jax.configs"],
    package_dir={"dbm_jax.configs": "configs"},
    package_data={"": ["py.typed", "encoder.npz", "*.pyi", "*.html", "grid_s1/*.txt", "page/*"]},
)
