#!/usr/bin/env bash
# usage: sbatch --export=ALL,TENSORD_JOB_NETWORK=10.1.0.0/16 examples/cluster/train.sbatch [SCRIPT [ARGUMENT]...]
# Runs one JAX process on each node. Each starts a private server, which stays within the task's cores and memory.
#SBATCH --job-name=tensord-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

: "${TENSORD_JOB_NETWORK:?must name the subnet of the nodes. Traffic there is not encrypted}"
# On nodes that run the tensord service, leave TENSORD_SERVER unset and give the service --job-network instead.
export JAX_PLATFORMS=tensord TENSORD_SERVER=private
srun --cpus-per-task="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit --label python "${@:-examples/jax/distributed.py}"
