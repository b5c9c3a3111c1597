#!/usr/bin/env bash
# A template: set the sizes, then `sbatch train.sbatch recipe=vits_ms data.path=... run_dir=...`.
# Activate the environment before submitting. run_dir must be on a disk that all nodes share.
#SBATCH --job-name=tts_trainer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

most_faults=5  # in one allocation

for ((fault = 0; ; fault++)); do
  # Some releases of SLURM do not pass the job's --cpus-per-task on to srun.
  srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" python -m tts_trainer "$@"
  status=$?
  case $status in
    0 | 2) exit $status ;;  # done, or a mistake of the user's; scancel ends this script itself
    138) exec scontrol requeue "$SLURM_JOB_ID" ;;  # SIGUSR1: saved before the time limit
  esac
  ((fault < most_faults)) || exit $status
  echo "The job failed with status $status. Resuming from the last good checkpoint." >&2
done
