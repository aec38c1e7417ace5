"""What Kafka and Pulsar send and Esker's own listeners never do, from librdkafka's mock cluster and from scripts."""

import contextlib
import socketserver
import struct
import threading

from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c
from protocol_suite.rig import produce, producer

from .rig import CONNECTORS

CONTROL = 1 << 5


@contextlib.contextmanager
def scripted(answer):
    """Both protocols put a frame's size before it."""

    class Conversation(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError):
                while size := self.rfile.read(4):
                    reply = answer(self.rfile.read(int.from_bytes(size)), self.server.server_address[1])
                    self.wfile.write(len(reply).to_bytes(4) + reply)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Conversation) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def copy(esker, kind, address):
    return esker.deploy("c", type=f"{kind}_source", url=f"{kind}://{address}", topic="t", settings={"topic": "t"})


def test_partitions_are_fetched_from_their_own_leaders(esker):
    host = producer("", test_mock_num_brokers=3)
    brokers = [f"{it.host}:{it.port}" for it in host.list_topics(timeout=30).brokers.values()]
    messages = [{"key": f"k{n}", "value": b"%d" % n} for n in range(2000)]
    produce(brokers[0], "t", messages, compression_type="lz4")
    copy(esker, "kafka", brokers[0])
    esker.reaches("c", written=2000)
    assert sorted(map(int, esker.got("t"))) == list(range(2000))
    esker.do("DELETE", f"{CONNECTORS}/c")


def batch(offset, producer_id, value):
    """A value of None is the marker that ends a transaction."""
    builder = DefaultRecordBatchBuilder(
        2, 0, producer_id >= 0, producer_id, min(producer_id, 0), min(producer_id, 0), 999
    )
    builder.append(0, 1000, None, value and value.encode(), [])
    built = builder.build()
    built[:8], built[22] = offset.to_bytes(8), built[22] | (CONTROL if value is None else 0)
    built[17:21] = calc_crc32c(bytes(built[21:])).to_bytes(4)
    return bytes(built)


def test_aborted_records_are_left_out_wherever_a_fetch_begins(esker):
    log = [(1, "no"), (2, "a"), (-1, "b"), (1, "no"), (1, None), (1, "c"), (2, None), (1, None)]
    log += [(2, "no"), (1, "no"), (2, "no"), (2, None), (2, "d"), (1, None), (2, None), (-1, "e")]
    # Each one's producer, first offset and marker.
    aborted = [(1, 0, 4), (1, 9, 13), (2, 8, 11)]
    the_topic = struct.pack(">ih1si", 1, 1, b"t", 1)

    def answer(request, port):
        kind = int.from_bytes(request[:2])
        if kind == 3:
            brokers = struct.pack(">iiih9sihhi", 0, 1, 0, 9, b"127.0.0.1", port, -1, -1, 0)
            return request[4:8] + brokers + struct.pack(">ihh1s?ihiiii", 1, 0, 1, b"t", False, 1, 0, 0, 0, 0, 0)
        if kind == 2:
            return request[4:8] + bytes(4) + the_topic + struct.pack(">ihqq", 0, 0, -1, 0)
        first = int.from_bytes(request[-26:-18])
        end = min(first + step, len(log))
        records = b"".join(batch(offset, *log[offset]) for offset in range(first, end))
        listed = [struct.pack(">qq", who, began) for who, began, ended in aborted if began < end and ended >= first]
        head = bytes(10) + the_topic + struct.pack(">ihqqqi", 0, 0, len(log), len(log), 0, len(listed))
        return request[4:8] + head + b"".join(listed) + struct.pack(">ii", -1, len(records)) + records

    with scripted(answer) as port:
        for rounds, step in enumerate([1, 3, len(log)], 1):
            copy(esker, "kafka", f"127.0.0.1:{port}")
            esker.reaches("c", written=5, dead_lettered=0)
            assert esker.got("t") == list("abcde") * rounds, step
            esker.do("DELETE", f"{CONNECTORS}/c")


def test_a_redirect_of_pulsar_is_followed_only_to_an_allowed_host(start, esker):
    old = start()
    old.say("t", ["a", "b"])

    def answer(request, port):
        """It points at itself, until it is asked with authority."""
        is_final = request.endswith(b"\x18\x01")
        url = f"pulsar://{host}:{old.ports['pulsar'] if is_final else port}".encode()
        # By the request's number: the answer's, its field's tag, and its fields.
        number, tag, fields = {
            2: (3, b"\x1a", b"\x0a\x01x"),
            21: (22, b"\xb2\x01", b"\x08\x00\x10\x01\x18\x00"),
            23: (24, b"\xc2\x01", bytes([0x0A, len(url)]) + url + bytes([0x18, is_final, 0x20, 1, 0x28, 1])),
        }[request[5]]
        command = bytes([8, number]) + tag + bytes([len(fields)]) + fields
        return len(command).to_bytes(4) + command

    with scripted(answer) as port:
        host = "localhost"
        settings = {"type": "pulsar_source", "url": f"pulsar://127.0.0.1:{port}", "topic": "t"}
        assert (
            "--allow-host"
            in esker.refusal("PUT", f"{CONNECTORS}/c", settings | {"settings": {"topic": "t"}})["message"]
        )
        host = "127.0.0.1"
        copy(esker, "pulsar", f"127.0.0.1:{port}")
        esker.reaches("c", written=2)
        assert esker.got("t") == ["a", "b"]
        esker.do("DELETE", f"{CONNECTORS}/c")
