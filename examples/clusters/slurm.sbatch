#!/usr/bin/env bash
# sbatch slurm.sbatch STUDY.yaml: run a study on Ray across the job's nodes. See docs/clusters.md.
# The environment, the corpus and the study's store must be at the same paths on every node.
#SBATCH --job-name=actstore
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

study=${1:?Give the study file}
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node. The port differs between jobs that share one.
address=$(hostname --ip-address | cut -d ' ' -f 1)
port=$((20000 + SLURM_JOB_ID % 10000))
step=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
node=(--block --num-cpus="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
    ray start --head --node-ip-address="$address" --port="$port" --include-dashboard=false \
    --temp-dir="/tmp/ray-$SLURM_JOB_ID" "${node[@]}" &
timeout 300 bash -c "until ray status --address=$address:$port &> /dev/null; do sleep 2; done"

# Workers join while the study is being checked. SLURM ends every step when this script ends.
if ((SLURM_JOB_NUM_NODES > 1)); then
    workers=$((SLURM_JOB_NUM_NODES - 1))
    "${step[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$SLURMD_NODENAME" --no-kill \
        ray start --address="$address:$port" "${node[@]}" &
fi

actstore run "$study" --address "$address:$port"
