"""Hosts in network namespaces, around a hub in which the test runs. It needs root.

Each direction between two hosts has an address of its own in the hub, where a relay adds the delay. A cut takes that
address away, so that packets vanish and connections hang.
"""

import contextlib
import ctypes
import os
import queue
import socket
import subprocess
import threading
import time


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def enter(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def carry(source, target, delay):
    under_way = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    in_background(deliver)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            under_way.put((time.monotonic() + delay, data))
    under_way.put(None)


def relay(listener, target, delay):
    with contextlib.suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection(target)
            in_background(carry, near, far, delay)
            in_background(carry, far, near, delay)


class Network(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.numbers = {}

    def open(self):
        own = self.enter_context(os.fdopen(os.open("/proc/thread-self/ns/net", os.O_RDONLY)))
        with open(f"/run/netns/{self.add_namespace('hub')}") as hub:
            enter(hub)
        self.callback(enter, own)

    def add_namespace(self, name):
        namespace = f"esker-{os.getpid()}-{name}"
        ip("netns", "add", namespace)
        self.callback(ip, "netns", "delete", namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def add_host(self, name):
        """Gives what `Region` needs to run there."""
        namespace, number = self.add_namespace(name), self.numbers.setdefault(name, len(self.numbers))
        ip("link", "add", name, "up", "type", "veth", "peer", "name", "eth0", "netns", namespace)
        ip("address", "add", f"10.77.{number}.1/24", "dev", name)
        ip("-n", namespace, "address", "add", f"10.77.{number}.2/24", "dev", "eth0")
        ip("-n", namespace, "link", "set", "eth0", "up")
        return {"host": f"10.77.{number}.2", "launcher": ["ip", "netns", "exec", namespace]}

    def address(self, source, target):
        return f"10.77.{self.numbers[source.name]}.{10 + self.numbers[target.name]}"

    def connect(self, source, target, delay):
        """Gives the URL at which `source` reaches `target`."""
        self.mend(source, target)
        listener = self.enter_context(socket.create_server((self.address(source, target), 80)))
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        in_background(relay, listener, (target.host, target.port), delay)
        return f"http://{self.address(source, target)}"

    def cut(self, source, target):
        ip("address", "delete", f"{self.address(source, target)}/32", "dev", source.name)

    def mend(self, source, target):
        ip("address", "replace", f"{self.address(source, target)}/32", "dev", source.name)
