#!/usr/bin/env bash
# Runs N processes on this machine, as a pod would:  scripts/launch_local.sh 2 train --config=...
# Each has DEVICES simulated CPU devices (default 1). The coordinator listens on PORT.
set -euo pipefail
hosts=$1
shift
export JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=${DEVICES:-1}
pids=()
trap 'kill "${pids[@]}" 2>/dev/null; wait; exit 143' INT TERM
for ((host = 0; host < hosts; host++)); do
  "${PYTHON:-python}" -m jaxrl "$@" \
    --coordinator="127.0.0.1:${PORT:-29571}" --hosts="$hosts" --host="$host" &
  pids+=($!)
done
status=0
for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
exit "$status"
