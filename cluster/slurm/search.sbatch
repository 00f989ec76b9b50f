#!/usr/bin/env bash
# Runs a search on the job's nodes. Preempted or out of time, the job is queued again and resumes the search.
#
#   sbatch [--nodes=N] [--gpus-per-node=N] cluster/slurm/search.sbatch CONFIG RUN_DIR [--set KEY=VALUE]...
#
#SBATCH --job-name=flocktune
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
if (($# < 2)); then
  echo "usage: sbatch search.sbatch CONFIG RUN_DIR [--set KEY=VALUE]..." >&2
  exit 2
fi
scratch=$(mktemp -d /tmp/flocktune-XXXXXX) # short, since Ray's sockets are in it

stop_all() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$scratch"
}

interrupted() {
  if [[ -n ${driver:-} ]]; then
    kill "$driver" 2>/dev/null || true
    wait "$driver" && exit
  fi
  # A job that is no longer RUNNING was cancelled, or Slurm is requeueing it already.
  if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit 143
}

start_cluster() {
  RAY_AUTH_TOKEN=$(od -An -vtx1 -N32 /dev/urandom | tr -d ' \n')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
  export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # or Ray holds a preempted job's nodes for 30 s more
  # Other jobs may share these nodes, so no port is fixed.
  local options=(--block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

  # Without this file in its home, a Ray head asks cloud metadata servers where it runs.
  echo '{}' >"$scratch/ray_bootstrap_config.yaml"
  XDG_CACHE_HOME=${XDG_CACHE_HOME:-~/.cache} HOME=$scratch ray start --head --port=0 --temp-dir="$scratch" \
    --include-dashboard=false --num-cpus=0 --num-gpus=0 "${options[@]}" &
  until [[ -s $scratch/ray_current_cluster ]]; do
    kill -0 $!
    sleep 1
  done
  address=$(<"$scratch/ray_current_cluster")

  # Ray would count all of a machine's cores, and not every release of srun inherits --cpus-per-task.
  local cpus=$SLURM_CPUS_PER_TASK
  srun --cpus-per-task="$cpus" --kill-on-bad-exit=0 --wait=0 \
    ray start --address="$address" --num-cpus="$cpus" "${options[@]}" &

  # A search gives an empty cluster less than a minute, and nodes that read Python from a busy file system take longer.
  timeout 900 python -c "
import time, ray
ray.init('$address', logging_level='ERROR')
while len(ray.nodes()) < 2:
    time.sleep(1)" &
  wait $!
}

trap stop_all EXIT
trap interrupted USR1 TERM
start_cluster

# In the background, because bash runs no trap while it waits for a command in the foreground.
flocktune search "$1" --run-dir "$2" --resume "${@:3}" --set cluster.address="$address" &
driver=$!
wait "$driver"
