import json

from websockets.sync.client import connect


def test_a_websocket_client_appends_and_reads_within_its_credit(server):
    url = server.url.replace("http", "ws") + "/v1/topics/public/default/t/ws"
    with connect(url, proxy=None) as producer:
        producer.send(json.dumps({"type": "append", "id": 1, "records": [{"value": n} for n in range(5)]}))
        answer = json.loads(producer.recv(timeout=20))
        assert (answer["type"], answer["id"], answer["first_offset"], answer["count"]) == ("appended", 1, 0, 5)

    with connect(url + "?from=earliest&credit=2", proxy=None) as reader:

        def values():
            return [record["value"] for record in json.loads(reader.recv(timeout=20))["records"]]

        assert values() == [0, 1]
        reader.send(json.dumps({"type": "credit", "records": 10}))
        assert values() == [2, 3, 4]
