"""`--realtime`. The first test needs the right to it, as root has."""

import os
import subprocess
from pathlib import Path

from security_suite.rig import next_url, running, serve


def test_requests_are_served_in_real_time_and_long_work_is_not(tmp_path):
    with running(*serve(tmp_path, "--realtime"), stdout=subprocess.PIPE) as process:
        subprocess.run([os.environ["ESKER_BINARY"], "sql", "select 1", "--url", next_url(process)], check=True)
        classes = {}
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            name, number = (thread / "comm").read_text().strip(), int(thread.name)
            classes.setdefault(name, set()).add(
                (os.sched_getscheduler(number), os.getpriority(os.PRIO_PROCESS, number))
            )
    assert {policy for policy, _ in classes["journal"] | classes["tokio-rt-worker"]} == {os.SCHED_RR}
    for policy, niceness in classes["esker-sql"] | classes["esker-cpu"]:
        assert policy == os.SCHED_OTHER and niceness >= 5


def test_without_the_right_the_server_says_what_it_needs(tmp_path):
    command = ["prlimit", "--rtprio=0", "unshare", "--user", *serve(tmp_path, "--realtime")]
    ended = subprocess.run(command, capture_output=True, text=True, check=False, timeout=30)
    assert ended.returncode == 1 and "--realtime is refused: it needs CAP_SYS_NICE" in ended.stderr
