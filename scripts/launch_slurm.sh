#!/usr/bin/env bash
# One process for each GPU, which is what JAX assumes under Slurm:
#   sbatch --nodes=2 scripts/launch_slurm.sh train --config=... --workdir=/shared/run
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --requeue
# SIGTERM five minutes before the time limit makes the run save and exit.
#SBATCH --signal=TERM@300
set -euo pipefail
exec srun "${PYTHON:-python}" -m jaxrl "$@"
