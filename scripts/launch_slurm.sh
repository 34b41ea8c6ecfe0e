#!/usr/bin/env bash
# One process for each GPU, which is what JAX assumes under Slurm:
#   sbatch --nodes=2 scripts/launch_slurm.sh train --config=... --workdir=/shared/run
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
# Without these, a task gets one core and the cluster's small default of memory.
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --requeue
# SIGTERM five minutes before the time limit makes the run save and exit.
#SBATCH --signal=TERM@300
set -euo pipefail
# Some versions of srun do not inherit the number of cores.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${PYTHON:-python}" -m jaxrl "$@"
