#!/usr/bin/env bash
# Runs one command on every host of a Cloud TPU pod that has jaxrl[tpu] installed:
#   scripts/launch_tpu_pod.sh NAME ZONE train --config=... --workdir=gs://BUCKET/run
set -euo pipefail
name=$1 zone=$2
shift 2
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="$(printf '%q ' python3 -m jaxrl "$@")"
