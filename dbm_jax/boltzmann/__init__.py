"""Boltzmann machines with Gaussian and Bernoulli layers: RBMs, DBMs and multimodal DBMs.

Apart from `check_health`, every function composes with `jax.jit` and `jax.vmap`.
docs/boltzmann.md is the guide.
"""

from dbm_jax.boltzmann.diagnostics import Health, Mixing, check_health, mixing
from dbm_jax.boltzmann.distribution import conditional, energy, recentre
from dbm_jax.boltzmann.learning import Rule, Training, pcd_step, start_training
from dbm_jax.boltzmann.machine import Machine, Units, create
from dbm_jax.boltzmann.partition_function import Estimate, ais, log_likelihood_bound, reverse_ais
from dbm_jax.boltzmann.pretraining import cd_step, stack, start_cd
from dbm_jax.boltzmann.sampling import gibbs, gibbs_means, start_chains
from dbm_jax.boltzmann.training import grow, pretrain, train
from dbm_jax.boltzmann.variational import bound, mean_field

__all__ = [
    "Estimate",
    "Health",
    "Machine",
    "Mixing",
    "Rule",
    "Training",
    "Units",
    "ais",
    "bound",
    "cd_step",
    "check_health",
    "conditional",
    "create",
    "energy",
    "gibbs",
    "gibbs_means",
    "grow",
    "log_likelihood_bound",
    "mean_field",
    "mixing",
    "pcd_step",
    "pretrain",
    "recentre",
    "reverse_ais",
    "stack",
    "start_cd",
    "start_chains",
    "start_training",
    "train",
]
