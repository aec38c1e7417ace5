import time

import pulsar
import pytest
import requests

from .rig import BATCHES, EARLIEST, assert_quiet, data, numbered, send_all, take, until

DEFAULT = "persistent/public/default"


def test_tenants_and_namespaces(esker, client, topic):
    tenant, namespace = f"tenants/{topic}", f"namespaces/{topic}/eu"
    esker.admin("PUT", namespace, status=404)
    esker.admin("PUT", tenant, {"adminRoles": ["ops"], "allowedClusters": esker.admin("GET", "clusters")})
    esker.admin("PUT", tenant, {}, status=409)
    assert {"public", topic} <= set(esker.admin("GET", "tenants"))
    esker.admin("POST", tenant, {"adminRoles": ["root"]})
    assert esker.admin("GET", tenant)["adminRoles"] == ["root"]
    esker.admin("PUT", namespace, {"message_ttl_in_seconds": 60, "bundles": {"numBundles": 4}})
    esker.admin("PUT", namespace, status=409)
    assert esker.admin("GET", f"namespaces/{topic}") == [f"{topic}/eu"]
    assert esker.admin("GET", namespace)["message_ttl_in_seconds"] == 60

    producer = client.create_producer(f"persistent://{topic}/eu/t")
    assert esker.admin("GET", f"{namespace}/topics") == [f"persistent://{topic}/eu/t"]
    for path in tenant, namespace:
        esker.admin("DELETE", path, status=409)
    esker.admin("DELETE", f"persistent/{topic}/eu/t", status=412)
    producer.close()
    for path in f"persistent/{topic}/eu/t", namespace, tenant:
        esker.admin("DELETE", path)
        esker.admin("DELETE", path, status=404)


def test_topics_and_partitions(esker, client, topic):
    plain, split = f"{DEFAULT}/{topic}", f"{DEFAULT}/{topic}-split"
    for path, body in (plain, None), (f"{split}/partitions", 2):
        esker.admin("PUT", path, body)
        esker.admin("PUT", path, body, status=409)
    esker.admin("PUT", f"{split}/subscription/s")
    esker.admin("POST", f"{split}/partitions", 3)
    assert "not removed" in esker.admin("POST", f"{split}/partitions", 2, status=412)["reason"]
    assert [esker.admin("GET", f"{path}/partitions")["partitions"] for path in (plain, split)] == [0, 3]

    def listed(path):
        return [name.split(topic)[1] for name in esker.admin("GET", path) if topic in name]

    assert listed(DEFAULT) == ["", *(f"-split-partition-{n}" for n in range(3))]
    assert listed(f"{DEFAULT}/partitioned") == ["-split"]
    producer = client.create_producer(f"{topic}-split-partition-2")
    producer.send(b"in the new one")
    consumer = client.subscribe(f"{topic}-split", "s")
    assert data(take(consumer, 1)) == [b"in the new one"]
    consumer.close()
    producer.close()
    esker.admin("DELETE", split, status=409)
    esker.admin("DELETE", f"{split}/partitions")
    assert listed(DEFAULT) == [""]


def test_subscriptions_stats_offload_and_compaction(esker, client, topic, settle):
    path, subscription = f"{DEFAULT}/{topic}", f"{DEFAULT}/{topic}/subscription/s"
    assert "no topic" in esker.admin("GET", f"{path}/stats", status=404)["reason"]
    producer = client.create_producer(topic, "p", **BATCHES)
    send_all(producer, numbered(range(20)))
    time.sleep(0.01)
    between = int(time.time() * 1000)
    send_all(producer, numbered(range(20, 30)))
    settle(topic)
    esker.admin("PUT", subscription, {"ledgerId": -1, "entryId": -1})
    esker.admin("PUT", subscription, status=409)
    assert (esker.admin("GET", f"{path}/subscriptions"), esker.backlog(topic)) == (["s"], 30)
    for action, body, backlog in [
        ("skip/4", None, 26),
        ("skip_all", None, 0),
        (f"resetcursor/{between}", None, 10),
        ("resetcursor", {"ledgerId": 0, "entryId": 10, "batchIndex": 3}, 17),
        ("resetcursor", {"ledgerId": 0, "entryId": 0, "excluded": True}, 20),
        ("expireMessages/3600", None, 20),
    ]:
        esker.admin("POST", f"{subscription}/{action}", body)
        assert esker.backlog(topic) == backlog, action
    consumer = client.subscribe(topic, "s", consumer_name="c")
    assert data(take(consumer, 20)) == numbered(range(10, 30))
    stats = esker.admin("GET", f"{path}/stats")
    assert (stats["msgInCounter"], stats["publishers"]) == (30, [{"producerName": "p"}]) and stats["storageSize"] > 0
    assert stats["subscriptions"]["s"]["consumers"] == [{"consumerName": "c", "unackedMessages": 20}]
    assert esker.admin("GET", f"{path}/internalStats")["cursors"] == {"s": {"markDeletePosition": "0:9"}}
    last = esker.admin("GET", f"{path}/lastMessageId")
    assert last == {"ledgerId": 0, "entryId": 20, "batchIndex": 9, "partitionIndex": -1}
    esker.admin("DELETE", subscription, status=412)
    consumer.close()
    esker.admin("DELETE", subscription)
    esker.admin("POST", f"{subscription}/skip_all", status=404)

    for task in "offload", "compaction":
        esker.admin("PUT", f"{path}/{task}", last)
        assert esker.admin("GET", f"{path}/{task}")["status"] == "SUCCESS"
    assert esker.native("GET", topic)["offloaded_offset"] == 30


def test_retention_removes_only_what_is_acknowledged_and_a_topic_may_override_its_namespace(esker, client, topic):
    namespace, path = f"namespaces/public/{topic}", f"persistent/public/{topic}/t"
    bounded = {"retentionTimeInMinutes": -1, "retentionSizeInMB": 1}

    def held():
        return esker.admin("GET", f"{path}/internalStats")["numberOfEntries"]

    esker.admin("PUT", namespace)
    consumer = client.subscribe(f"public/{topic}/t", "s")
    send_all(client.create_producer(f"public/{topic}/t"), [bytes(400_000)] * 8)
    assert esker.admin("GET", f"{namespace}/retention") is None
    esker.admin("POST", f"{namespace}/retention", {**bounded, "retentionTimeInMinutes": 0}, status=412)
    esker.admin("POST", f"{namespace}/retention", bounded)
    assert (
        esker.admin("GET", f"{namespace}/retention") == esker.admin("GET", f"{path}/retention?applied=true") == bounded
    )
    messages = take(consumer, 8)
    consumer.acknowledge_cumulative(messages[1])
    until(lambda: held() < 8)
    assert held() == 6
    consumer.acknowledge_cumulative(messages[7])
    until(lambda: held() in (2, 3))
    esker.admin("POST", f"{path}/retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    until(lambda: held() == 0)
    esker.admin("DELETE", f"{path}/retention")
    assert esker.admin("GET", f"{path}/retention") is None


def test_a_ttl_empties_backlogs(esker, client, topic):
    esker.admin("PUT", f"namespaces/public/{topic}")
    esker.admin("POST", f"namespaces/public/{topic}/messageTTL", 1)
    for name in "inherits", "overrides":
        esker.admin("PUT", f"persistent/public/{topic}/{name}/subscription/s")
    esker.admin("POST", f"persistent/public/{topic}/overrides/messageTTL?messageTTL=0")
    for name in "overrides", "inherits":
        client.create_producer(f"public/{topic}/{name}").send(b"x")
    until(
        lambda: esker.admin("GET", f"persistent/public/{topic}/inherits/stats")["subscriptions"]["s"]["msgBacklog"] == 0
    )
    assert_quiet(client.subscribe(f"public/{topic}/inherits", "s", initial_position=EARLIEST))
    assert data(take(client.subscribe(f"public/{topic}/overrides", "s"), 1)) == [b"x"]


def test_a_bad_request_says_why(esker, topic):
    for method, path, body, status, cause in [
        ("GET", "functions/public/default", None, 404, "does not serve"),
        ("GET", "bookies/all", None, 404, "does not serve"),
        ("PUT", "tenants/a%20b", None, 412, "not a valid tenant"),
        ("PUT", f"{DEFAULT}/{topic}/partitions", 0, 412, "from 1 to 256"),
        ("POST", "namespaces/public/default/messageTTL", "soon", 400, "cannot be read"),
        ("POST", f"{DEFAULT}/{topic}/subscription/s/resetcursor/then", None, 412, "millis"),
    ]:
        assert cause in esker.admin(method, path, body, status)["reason"]
    assert requests.get(f"{esker.url}/admin/v2/brokers/health").text == "ok"


def test_a_namespace_without_auto_creation_has_only_the_topics_that_were_asked_for(esker, client, topic):
    namespace = f"strict/{topic}"
    assert requests.put(f"{esker.url}/v1/namespaces/{namespace}", json={"auto_create": False}).ok
    for use in (client.create_producer, lambda name: client.subscribe(name, "s")):
        with pytest.raises(pulsar.TopicNotFound):
            use(f"persistent://{namespace}/t")
    esker.admin("PUT", f"persistent/{namespace}/t")
    client.create_producer(f"persistent://{namespace}/t").send(b"1")
