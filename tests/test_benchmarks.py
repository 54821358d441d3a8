"""The benchmarks still run and reach the right state. Their times are judged only by the benchmarks themselves."""

import subprocess
import sys

from benchmarks.workloads import WORKLOADS


def test_every_workload_runs_on_swarm_and_passes_its_check(pytestconfig):
    command = [sys.executable, "-m", "benchmarks", "--quick", "--system", "swarm"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in WORKLOADS:
        assert f"| {name} | swarm | `lockstep` |" in done.stdout
