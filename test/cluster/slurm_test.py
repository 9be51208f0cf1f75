"""Each worker under a real Slurm, with mock GPUs, gets its node's whole share of the allocation."""

import json
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "test/e2e"), str(ROOT / "tool/check")]

from harness import LIONET, PATIENCE, JobTest  # noqa: E402
from hosts import DAEMONS, Hosts  # noqa: E402
from launchers_test import main  # noqa: E402

# What the step on host1 holds, which is left there as its agent starts.
PROFILE = """[ "$(hostname)" = host0 ] || echo "GPUs=$CUDA_VISIBLE_DEVICES" \
  "$(scontrol show step "$SLURM_JOB_ID.$SLURM_STEP_ID" | grep -o 'cpu=.*M')" >"$SHARE" """


class Shares(JobTest):
    @classmethod
    def setUpClass(cls):
        cls.hosts = cls.enterClassContext(Hosts(2))
        cls.hosts.start_slurm(cpus=8, gpus=[4, 4])

    def expect(self, request, workers, share, submit="sbatch", options=""):
        """`workers` are by host. Many sites' scripts set SRUN_CPUS_PER_TASK as this one does."""
        (self.folder / "lionet.conf").touch()
        (self.folder / "profile").write_text(PROFILE)
        (self.folder / "job.sh").write_text(f"""#!/bin/sh
            export PATH={shlex.quote(f"{DAEMONS}/usr/bin")}:/usr/bin:/bin
            export LIONET_CONF=$PWD/lionet.conf SHARE=$PWD/share
            [ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
            exec {shlex.quote(LIONET)} train job.conf --workspace run --steps 1 --device cpu \
              --threads 1 {options} >out 2>&1""")
        words = ["sbatch", "--wait"] if submit == "sbatch" else ["salloc"]
        words += ["--nodes=2", *request.split(), *([] if submit == "sbatch" else ["sh"]), "job.sh"]
        run = self.hosts.run("host0", words, self.folder, timeout=PATIENCE)
        self.assertEqual(run.returncode, 0, run.stderr + (self.folder / "out").read_text())
        processes = json.loads((self.folder / "run/processes.json").read_text())
        hosts = [entry["host"] for entry in processes[1:]]
        self.assertEqual([hosts.count(name) for name in self.hosts.names], workers)
        self.assertEqual((self.folder / "share").read_text().strip(), share)

    def test_gpus_cores_and_memory_by_task(self):
        self.expect("--ntasks-per-node=2 --gpus-per-task=1 -c2 --mem-per-cpu=300", [2, 2],
                    "GPUs=0,1 cpu=4,mem=1200M")

    def test_gpus_of_the_whole_job_lie_otherwise_than_its_tasks(self):
        self.expect("--gpus=6 --ntasks=6 --mem=700", [4, 2], "GPUs=0,1 cpu=1,mem=700M", "salloc")

    def test_cores_and_memory_by_gpu(self):
        self.expect("--gpus=4 --ntasks=4 --cpus-per-gpu=2 --mem-per-gpu=500", [3, 1],
                    "GPUs=0 cpu=2,mem=500M", "salloc")

    def test_tasks_by_gpu(self):
        self.expect("--gpus-per-node=2 --ntasks-per-gpu=1", [2, 2], "GPUs=0,1 cpu=2,mem=200M",
                    "salloc")

    def test_gres_and_no_exported_environment(self):
        self.expect("--gres=gpu:mock:3 --ntasks-per-node=1 -c3 --export=NONE", [1, 1],
                    "GPUs=0,1,2 cpu=3,mem=300M")

    def test_uneven_nodes_without_gpus(self):
        self.expect("--ntasks=3 -c4 --mem-per-cpu=300", [2, 1], "GPUs= cpu=4,mem=1200M", "salloc")

    def test_mpirun_in_an_allocation(self):
        self.expect("--ntasks-per-node=2 --gpus-per-task=1 -c2", [2, 2], "GPUs=0,1 cpu=4,mem=400M",
                    options="--launcher mpi")


if __name__ == "__main__":
    main()
