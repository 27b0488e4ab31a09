#!/usr/bin/env bash
# Usage: sbatch --array=1-SHARDS shard.sbatch PROGRAM WORK SHARDS [ARGUMENTS OF `lockstep nightly`]
# Runs one shard into WORK/shard-INDEX. Started again, it goes on after its last finished case.
#SBATCH --job-name=lockstep-shard
#SBATCH --cpus-per-task=2
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

program=$1
out=$2/shard-$SLURM_ARRAY_TASK_ID
shard=$SLURM_ARRAY_TASK_ID/$3
shift 3
restarts=${SLURM_RESTART_COUNT:-0}
# A line for each time that it requeued itself. Slurm's own count includes preemptions.
requeues=${out%/*}/requeues-$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID
most_requeues=3

# Slurm requeues a task that is preempted or loses its node, but not one that runs out of time or
# whose program is killed.
requeue() {
  if [[ -e $requeues ]] && (($(wc -l <"$requeues") >= most_requeues)); then
    echo "Shard $shard $1, and is not requeued again"
  elif [[ $(squeue --noheader --format=%T --jobs="$task") == RUNNING ]]; then # Not cancelled.
    echo "Shard $shard $1, and is requeued" | tee -a "$requeues"
    scontrol requeue "$task"
  fi
}

if [[ -e $out/results.json && ! -e $out/journal.jsonl ]]; then
  echo "Shard $shard has finished already"
  exit
fi
echo "Shard $shard, start $((restarts + 1))"
task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# In the background, since a trap waits for a command in the foreground to end.
"$program" nightly "$@" --shard "$shard" --resume --out "$out" &
trap 'requeue "is near its time limit"; signalled=true' USR1
signalled=true
while $signalled; do
  signalled=false status=0
  wait $! || status=$?
done
if ((status == 128 + 9)); then
  requeue "was killed"
fi
exit "$status"
