"""A real Slurm of one machine, on loopback and with its own key, for as long as a test needs it."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATIENCE = 600  # seconds, after which something counts as hung
PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch")
CONFIG = """
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# A job that is queued again waits for its credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=30
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MessageTimeout=60
# Tests ask about jobs that have ended.
MinJobAge=3600
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
TaskPlugin=task/affinity
SchedulerParameters=sched_interval=2,batch_sched_delay=0
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=all Nodes=localhost Default=YES
"""


def what_is_missing():
    if not all(map(shutil.which, PROGRAMS)):
        return "Slurm is not installed"
    if os.getuid() != 0:
        return "Slurm's daemons need root"
    if not 2 <= len(os.sched_getaffinity(0)) == os.cpu_count():
        return "Slurm needs all of the machine's cores, and two or more"
    try:
        address = socket.gethostbyname(socket.gethostname())
    except socket.gaierror:
        return "This machine's name has no address"
    if not address.startswith("127."):
        return "Slurm would listen on the network, where this machine's name points"
    return None


def ask(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def wait_until(condition, processes=()):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert all(process.poll() is None for process in processes)
        assert time.monotonic() < deadline
        time.sleep(0.5)


@contextmanager
def private_slurm(monkeypatch):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        _write_config(folder)
        for name in list(os.environ):  # so that no command reaches any other Slurm
            if name.startswith(("SLURM", "SBATCH_", "SALLOC_", "SRUN_", "SQUEUE_", "SCANCEL_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []

        def start(*command):
            daemons.append(stack.enter_context(subprocess.Popen(command, cwd=folder)))
            stack.callback(daemons[-1].terminate)

        ask("mungekey", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, daemons)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: "idle" in subprocess.getoutput("sinfo"), daemons)
        stack.callback(cancel_jobs)
        yield


def cancel_jobs():
    ask("scancel", "--partition=all")
    wait_until(lambda: not ask("squeue", "--noheader"))


def _write_config(folder):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    host = socket.gethostname().partition(".")[0]
    config = CONFIG.format(folder=folder, host=host, ports=ports, cpus=os.cpu_count())
    (folder / "slurm.conf").write_text(config)
    # With version 2, slurmd would make cgroups of its own even though no plugin here uses them.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
