#!/usr/bin/env bash
# Runs one experiment under Slurm, with a process for each GPU. The corpus and the workdir must be
# on a shared file system. A job that is requeued resumes from its checkpoints.
#
#   sbatch launch/slurm.sh --config=configs/grid.py --config.data.root=grid --workdir=runs/grid
#
# For --config.mesh.model, a process must hold several GPUs, so start one for each node:
#
#   JAX_LOCAL_DEVICE_IDS=0,1,2,3 sbatch --ntasks-per-node=1 launch/slurm.sh ...
#
#SBATCH --job-name=dbm-jax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --requeue
set -euo pipefail
export DBM_JAX_CLUSTER=auto
srun --kill-on-bad-exit python -m dbm_jax.launch "$@"
