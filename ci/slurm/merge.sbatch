#!/usr/bin/env bash
# Usage: sbatch --dependency=afterany:ARRAY merge.sbatch PROGRAM WORK SHARDS --history DIR [OPTIONS]
# Joins the shards in WORK, and publishes them as a night with a copy in WORK/night. Exits with the
# night's verdict, or with 2 and nothing published if a shard is missing, unfinished or of another run.
#SBATCH --job-name=lockstep-merge
#SBATCH --time=0:30:00
#SBATCH --open-mode=append
# A second start could publish the night twice.
#SBATCH --no-requeue
set -euo pipefail

program=$1
work=$2
shards=$3
shift 3

folders=()
for ((index = 1; index <= shards; index++)); do
  folders+=("$work/shard-$index")
done

status=0
"$program" merge "${folders[@]}" --out "$work/merged" >/dev/null || status=$?
# 1 says that checks failed, which the night reports.
if ((status > 1)); then
  exit "$status"
fi
exec "$program" nightly --from "$work/merged" --out "$work/night" "$@"
