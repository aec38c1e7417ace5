"""A machine or a container: its own processes, an address on loopback, and its own changes to the system's files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

STAND_INS = Path(__file__).parent / "stand_ins"
BOOT = """set -e
for top in etc usr var; do
    mkdir -p $top $top.work
    mount -t overlay overlay -o lowerdir=/$top,upperdir=$PWD/$top,workdir=$PWD/$top.work /$top
done
mkdir -p dev/disk/by-id run/machine run/cloud
for device in null zero urandom; do touch dev/$device && mount --bind /dev/$device dev/$device; done
ln -sf /proc/self/fd dev/ && ln -sf fd/0 dev/stdin
mount --bind machine run/machine && mount --bind ../cloud run/cloud
mount --rbind dev /dev && mount -n --rbind run /run
echo up
# As the first process, this shell reaps the others.
while :; do /bin/sleep 1000 & wait; done
"""


class Machine:
    def __init__(self, directory, address, environment):
        self.directory, self.address, self.url = directory, address, f"https://{address}:8443"
        self.log = (directory.parent / f"{directory.name}.log").open("a")
        for path in ("machine", "bin", "../cloud"):
            (directory / path).mkdir(parents=True, exist_ok=True)
        for name in ("curl", "aws", "gcloud", "apt-get", "useradd", "chown", "mount"):
            (directory / "bin" / name).symlink_to(STAND_INS / "cloud")
        (directory / "bin/systemctl").symlink_to(STAND_INS / "systemctl")
        (directory / "bin/python3").symlink_to(sys.executable)
        path = f"{directory}/bin:/usr/local/bin:{os.environ['PATH']}:/usr/sbin"
        # The config files say 0.0.0.0, which only one machine could have.
        listeners = {"ESKER_LISTEN": f"{address}:8443", "ESKER_INTERNAL_LISTEN": f"{address}:7070"}
        self.environment = {"PATH": path, "HOME": str(directory), **listeners, **environment}
        spaces = ["--map-root-user", "--mount", "--pid", "--kill-child", "--mount-proc"]
        command = ["unshare", *spaces, "bash", "-c", BOOT]
        self.process = subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=self.log)
        assert self.process.stdout.readline() == b"up\n", f"user namespaces and overlayfs are needed: {self.said()}"
        self.first = subprocess.check_output(["pgrep", "--parent", str(self.process.pid)], text=True).strip()

    def path(self, inside):
        return Path(f"/proc/{self.first}/root{inside}")

    def write(self, inside, content, mode=0o644):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_bytes(content.encode() if isinstance(content, str) else content)
        self.path(inside).chmod(mode)

    def command(self, *words):
        return ["nsenter", "--target", self.first, "--user", "--preserve-credentials", "--mount", "--pid", *words]

    def start(self, *words):
        return subprocess.Popen(self.command(*words), env=self.environment, stdout=self.log, stderr=self.log)

    def succeeds(self, *words):
        return self.start(*words).wait(timeout=120) == 0

    def run(self, *words):
        assert self.succeeds(*words), self.said()

    def output(self, *words):
        return subprocess.check_output(self.command(*words), env=self.environment, text=True, timeout=120).strip()

    def said(self):
        return Path(self.log.name).read_text()[-4000:]

    def destroy(self):
        """Ends every process at once, and wipes all that it held."""
        if self.process.poll() is None:
            os.kill(int(self.first), 9)
            self.process.communicate()
            self.log.close()
            subprocess.run(["chmod", "-R", "u+rwX", *self.directory.glob("*.work")], check=True)
            shutil.rmtree(self.directory)
