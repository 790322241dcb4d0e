#!/usr/bin/env bash
# One run on two nodes of four GPUs. It saves before its time is up; submit it again to go on.
#
#   sbatch scripts/two_nodes.sbatch run_dir=runs/nl_i3d data=kinetics400 data.root=k400/ \
#       model=i3d_r50 model.nl_at=5
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120

# srun does not inherit the cores, and would let the other tasks wait for one that has failed.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
  nlnet train trainer.num_nodes="$SLURM_NNODES" trainer.devices="$SLURM_NTASKS_PER_NODE" "$@"
