"""A real Slurm of one node. It has its own network, with only loopback, and its own processes, which end with it."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ENVIRONMENT = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
PROGRAMS = ["munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip"]
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
# A requeued job waits for its credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
TmpFS={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=here NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=1000
# Never started: they let sbatch judge larger jobs.
NodeName=absent[1-8] NodeAddr=127.0.1.[1-8] CPUs=16 Gres=gpu:8 State=DOWN
PartitionName=low Nodes=here PriorityTier=1 Default=YES
PartitionName=grace Nodes=here PriorityTier=1 GraceTime=120
PartitionName=high Nodes=here PriorityTier=2 PreemptMode=OFF
PartitionName=gpus Nodes=absent[1-8]
"""

# getaddrinfo finds nothing on a machine whose only address is 127.0.0.1.
START = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munge.pid \
  --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N here &
touch started
wait
"""


def obstacle() -> str | None:
    """Why Slurm cannot run here."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=ENVIRONMENT["PATH"])]:
        return f"not installed: {', '.join(missing)}"
    if os.geteuid() != 0:
        return "slurmd needs root"
    if subprocess.run([*UNSHARE, "true"], env=ENVIRONMENT, capture_output=True, check=False).returncode != 0:
        return "namespaces cannot be made here"
    return None


class Slurm:
    def __init__(self, folder: Path, owner: int) -> None:
        self.folder = folder
        self.owner = owner
        spaces = f"/proc/{owner}/ns"
        self.enter = ["nsenter", f"--net={spaces}/net", f"--uts={spaces}/uts", f"--mount={spaces}/mnt"]
        # Entering the mounts would leave a chroot.
        self.enter += [f"--pid={spaces}/pid_for_children", f"--root=/proc/{owner}/root"]

    def run(self, *words: object, cwd: Path | None = None, check: bool = True) -> str:
        done = subprocess.run(
            [*self.enter, "env", f"--chdir={cwd or self.folder}", *map(str, words)],
            env=ENVIRONMENT | {"SLURM_CONF": str(self.folder / "slurm.conf"), "HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.removesuffix("\n")

    def submit(self, *words: object, cwd: Path) -> str:
        return self.run("sbatch", "--parsable", *words, cwd=cwd)

    def field(self, job: str, name: str) -> str:
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:500").strip()

    def wait_until(self, condition: Callable[[], object], pause: float = 0.05) -> None:
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline, (self.folder / "daemons.log").read_text()[-5000:]
            time.sleep(pause)

    def signal(self, program: str, number: int) -> None:
        """To the processes of that name which this Slurm started."""
        family = [self.owner]
        for process in family:
            with suppress(OSError):
                for children in Path(f"/proc/{process}/task").glob("*/children"):
                    family += map(int, children.read_text().split())
                if Path(f"/proc/{process}/comm").read_text().strip() == program:
                    os.kill(process, number)

    def outcome(self, job: str) -> tuple[str, int]:
        """The job's last state, and how often it was requeued."""
        self.wait_until(lambda: self.field(job, "State") in {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"})
        return self.field(job, "State"), int(self.field(job, "RestartCnt"))


@contextmanager
def running_slurm(folder: Path) -> Iterator[Slurm]:
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    environment = ENVIRONMENT | {"SLURM_CONF": str(folder / "slurm.conf")}
    with (
        (folder / "daemons.log").open("w") as log,
        subprocess.Popen([*UNSHARE, "sh", "-c", START], cwd=folder, env=environment, stdout=log, stderr=log) as owner,
    ):
        try:
            slurm = Slurm(folder, owner.pid)
            slurm.wait_until(lambda: (folder / "started").exists() or owner.poll() is not None)
            assert owner.poll() is None, (folder / "daemons.log").read_text()
            slurm.wait_until(lambda: slurm.run("sinfo", "--noheader", "-plow", "--format=%T", check=False) == "idle")
            yield slurm
        finally:
            owner.kill()
