#!/bin/bash
# A sample Slurm batch script: sbatch train.sbatch JOB [OPTION...]
# Each task becomes a worker, or each node if no tasks are asked for. For a worker on each GPU, add
# the like of --ntasks-per-node=4 --gpus-per-task=1.
#SBATCH --job-name=lionet
#SBATCH --nodes=3
#SBATCH --time=04:00:00
# A minute before the time is up the driver is asked to stop, and saves a checkpoint.
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
# If a node fails, the others take its work.
#SBATCH --no-kill
#SBATCH --open-mode=append

# Not under srun: Lionet finds the allocation, and runs srun itself for the other nodes.
# With --resume, this one script serves a first start and every later one.
exec lionet train --resume "$@"
