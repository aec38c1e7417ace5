import json

import pulsar
import pytest
from google.protobuf import api_pb2, duration_pb2
from pulsar.schema import (
    Array,
    AvroSchema,
    Double,
    Integer,
    JsonSchema,
    Map,
    ProtobufNativeSchema,
    Record,
    String,
    StringSchema,
)

from .rig import EARLIEST, take


class Address(Record):
    city = String()


class Order(Record):
    id = Integer(required=True)
    total = Double()
    home = Address()
    work = Address()
    tags = Array(String())
    stock = Map(Integer())


class Other(Record):
    id = String(required=True)


def user(*fields):
    return AvroSchema(
        None, {"type": "record", "name": f"User{len(fields)}", "namespace": "app.Outer$", "fields": list(fields)}
    )


NAME, AGE = {"name": "name", "type": "string"}, {"name": "age", "type": "int", "default": 7}


@pytest.mark.parametrize("kind", [AvroSchema, JsonSchema])
def test_a_record_class_is_validated_and_gets_typed_columns(esker, client, topic, settle, kind):
    esker.native("PUT", topic, json={"validate": True, "partitions": 2})
    order = Order(id=1, total=2.5, home=Address(city="Oslo"), work=Address(city="Ås"), tags=["a"], stock={"n": 3})
    client.create_producer(topic, schema=kind(Order)).send(order)
    settle(topic)
    assert take(client.subscribe(topic, "s", schema=kind(Order), initial_position=EARLIEST), 1)[0].value() == order
    assert esker.sql(f"select id, total, home.city, work.city, tags[1], stock['n'] from {topic}") == [
        [1, 2.5, "Oslo", "Ås", "a", 3]
    ]
    given = esker.admin("GET", f"schemas/public/default/{topic}/schema")
    assert (given["version"], json.loads(given["data"])) == (0, Order.schema())
    for schema in kind(Other), StringSchema():
        with pytest.raises(pulsar.IncompatibleSchema):
            client.create_producer(f"{topic}-partition-0", schema=schema)
        with pytest.raises(pulsar.IncompatibleSchema):
            client.subscribe(f"{topic}-partition-0", "other", schema=schema)
    with pytest.raises(pulsar.ChecksumError):
        client.create_producer(topic).send(b"\xff")


def test_producers_of_two_versions_write_side_by_side(esker, client, topic, settle):
    esker.native("PUT", topic, json={"validate": True})
    old, new = (client.create_producer(topic, schema=schema) for schema in (user(NAME), user(AGE, NAME)))
    new.send({"name": "new", "age": 30})
    old.send({"name": "old"})
    client.create_producer(topic, schema=user(NAME)).send({"name": "again"})
    settle(topic)
    messages = take(client.subscribe(topic, "s", schema=user(AGE, NAME), initial_position=EARLIEST), 3)
    assert [(it.value()["name"], it.value()["age"]) for it in messages] == [("new", 30), ("old", 7), ("again", 7)]
    assert esker.sql(f"select name, age from {topic}") == [["new", 30], ["old", None], ["again", None]]


def test_a_schema_set_over_http_serves_a_pulsar_consumer(esker, client, topic):
    definition = {"type": "record", "name": "User", "fields": [NAME]}
    esker.native("PUT", topic, "/schema", json={"type": "avro", "definition": definition})
    esker.native("POST", topic, "/records", json={"records": [{"value_base64": "BGhp"}]})
    consumer = client.subscribe(
        topic, "s", schema=AvroSchema(None, {**definition, "fields": [AGE, NAME]}), initial_position=EARLIEST
    )
    assert take(consumer, 1)[0].value() == {"age": 7, "name": "hi"}


def test_a_native_protobuf_schema_gets_typed_columns(esker, client, topic, settle):
    esker.native("PUT", topic, json={"validate": True})
    api = api_pb2.Api(name="shop", methods=[api_pb2.Method(name="buy", request_streaming=True)], syntax="SYNTAX_PROTO3")
    client.create_producer(topic, schema=ProtobufNativeSchema(api_pb2.Api)).send(api)
    settle(topic)
    consumer = client.subscribe(topic, "s", schema=ProtobufNativeSchema(api_pb2.Api), initial_position=EARLIEST)
    assert take(consumer, 1)[0].value() == api
    assert esker.sql(f"select name, methods[1]['request_streaming'], syntax from {topic}") == [
        ["shop", True, "SYNTAX_PROTO3"]
    ]
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer(topic, schema=ProtobufNativeSchema(duration_pb2.Duration))


def test_the_first_consumer_gives_an_empty_topic_its_schema(esker, client, topic):
    consumer = client.subscribe(topic, "s", schema=StringSchema())
    assert esker.native("GET", topic, "/schema")["type"] == "string"
    client.create_producer(topic, schema=StringSchema()).send("é")
    assert take(consumer, 1)[0].value() == "é"


def test_schemas_over_the_admin_api_follow_the_namespaces_strategy(esker, topic):
    def upload(*fields, status=None):
        text = json.dumps({"type": "record", "name": "U", "fields": fields})
        return esker.admin("POST", f"{path}/schema", {"type": "AVRO", "schema": text, "properties": {"a": "b"}}, status)

    path, required = f"schemas/public/{topic}/t", {"name": "age", "type": "int"}
    esker.admin("PUT", f"namespaces/public/{topic}")
    assert upload(NAME) == upload(NAME) == {"version": {"version": 0}}
    assert "/age" in upload(NAME, required, status=409)["reason"]
    esker.admin("PUT", f"namespaces/public/{topic}/schemaCompatibilityStrategy", "FORWARD")
    assert upload(NAME, required) == {"version": {"version": 1}}
    first = esker.admin("GET", f"{path}/schema/0")
    assert (first["type"], first["properties"], json.loads(first["data"])["fields"]) == ("AVRO", {"a": "b"}, [NAME])
    assert [it["version"] for it in esker.admin("GET", f"{path}/schemas")["getSchemaResponses"]] == [0, 1]
    esker.admin("DELETE", f"{path}/schema")
    esker.admin("GET", f"{path}/schema", status=404)

    halves = {"key": "", "value": {"type": "record", "name": "U", "fields": []}}
    esker.admin("POST", f"{path}/schema", {"type": "KEY_VALUE", "schema": json.dumps(halves)})
    assert json.loads(esker.admin("GET", f"{path}/schema")["data"]) == halves
    esker.admin("POST", f"{path}/schema", {"type": "INT32"}, status=409)
