#!/bin/bash
# sbatch configs/slurm/train.sbatch /shared/job.pbtxt /shared/out
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
# Not --gpus-per-task, which hides the other GPUs from NCCL. Each rank takes its own.
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=12
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
# A requeued job would otherwise empty its log.
#SBATCH --open-mode=append
# Two minutes before the time is up, to this script alone.
#SBATCH --signal=B:USR1@120
set -euo pipefail
job=$1
output=$2
mkdir -p "$output"
ranks=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none lockstep)

"${ranks[@]}" check-cluster "$output"

# The job saves and ends. Submit this script again to resume it.
trap 'lockstep stop --connect "$output"' USR1
"${ranks[@]}" run "$job" --output "$output" &
training=$!
# The signal ends the first wait.
wait "$training" || wait "$training"
