#!/usr/bin/env bash
# Runs one experiment as several processes on this machine, as several hosts would.
#
#   launch/local.sh 2 --config=configs/grid.py --config.data.root=grid
#
# With GPUs, process N uses GPU N.
set -euo pipefail
process_count=$1
shift
python=${PYTHON:-python}
port=$("$python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')

# Background processes ignore Ctrl-C, and JAX catches SIGTERM. Their checkpoints survive SIGKILL.
trap '{ kill -KILL $(jobs -p); wait; } 2>/dev/null || true' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
for ((rank = 0; rank < process_count; rank++)); do
  DBM_JAX_CLUSTER="127.0.0.1:$port,$process_count,$rank" JAX_COORDINATOR_BIND_ADDRESS="127.0.0.1:$port" \
    CUDA_VISIBLE_DEVICES=$rank "$python" -m dbm_jax.launch "$@" &
done
for ((rank = 0; rank < process_count; rank++)); do
  wait -n
done
