"""Bytes that no client library would send, or not at that moment."""

import socket
import struct

from .rig import PATIENCE


def text(value):
    return struct.pack(">H", len(value)) + value


def packet(first, body=b""):
    """MQTT's."""
    head, size = bytes([first]), len(body)
    while size > 127:
        head, size = head + bytes([size & 127 | 128]), size >> 7
    return head + bytes([size]) + body


def connect(name, flags=0, keep_alive=60, rest=b""):
    return packet(0x10, text(b"MQTT") + struct.pack(">BBH", 4, flags, keep_alive) + text(name) + rest)


def request(key, version, body=b""):
    """Kafka's, before flexible versions."""
    whole = struct.pack(">hhi", key, version, 1) + text(b"raw") + body
    return struct.pack(">I", len(whole)) + whole


class Raw:
    def __init__(self, port, *first):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.input = self.socket.makefile("rb")
        self.send(*first)

    def send(self, *parts):
        self.socket.sendall(b"".join(parts))

    def packet(self):
        """MQTT's, of under 128 bytes."""
        head = self.input.read(2)
        return head + self.input.read(head[1])

    def response(self):
        return self.input.read(int.from_bytes(self.input.read(4)))[4:]

    def rest(self):
        """Until the server closes."""
        try:
            return self.input.read()
        except ConnectionResetError:
            return b""
        finally:
            self.close()

    def close(self):
        self.input.close()
        self.socket.close()
