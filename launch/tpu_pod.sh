#!/usr/bin/env bash
# Runs one experiment on every host of a Cloud TPU pod. Each host needs the package, installed
# with its `tpu` extra, and the corpus and the workdir on a shared file system.
#
#   launch/tpu_pod.sh POD ZONE --config=grid --config.data.root=/mnt/grid --workdir=/mnt/runs/grid
set -euo pipefail
pod=$1 zone=$2
shift 2
# The image's own python3 may be older than 3.14, so each host uses the first that imports dbm_jax.
find_python='for python in '"${PYTHON:-python3 python3.14}"'; do
  $python -c "import dbm_jax" 2>/dev/null && break; python=; done
: "${python:?no Python on this host has dbm_jax; set PYTHON to the one that does}"'
gcloud compute tpus tpu-vm ssh "$pod" --zone="$zone" --worker=all \
  --command="$find_python; DBM_JAX_CLUSTER=auto \$python -m dbm_jax.launch $(printf '%q ' "$@")"
