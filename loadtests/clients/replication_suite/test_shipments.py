"""What a cluster makes of shipments that are written here, byte by byte, as docs/formats/links.md has them."""

import random
import struct

import pyarrow

from .region import T

NAMES = b"\x04east\x04west"
# A record's flags, then its fields: a time of 1 ms; the key "k" and one offset skipped; nothing.
ENVELOPES = b"\x20\xd0\x0f" + b"\x12\x01k\x01" + b"\x00"
# Eight rows by their bits, of which the first and the third have values.
PAGE = b"\x02\0\0\0\x03\x05" + b"\x01\0\0\x001" + b"\x02\0\0\x0023"


def shipment(head, body=b"", claimed=None, tail=0):
    frame = bytes.fromhex("28b52ffd0058") + (len(head + body) << 3 | 1).to_bytes(3, "little") + head + body
    return b"\x01" + struct.pack("<III", claimed or len(head), len(body), tail) + frame


def post(west, body, weight=1000):
    headers = {"content-type": "application/octet-stream"}
    return west.ask("POST", f"/v1/replication?weight={weight}", data=body, headers=headers)


def stretch(body, records=b"\x03", pages=(), end=4):
    """Of the offsets from 0 to `end`, in the topic with the id 7."""
    shapes = bytes([len(pages), *(number for shape in pages for number in shape)])
    errand = b"\x02\x07\x00\x00\x00" + bytes([end]) + b"\x00\x00\x00" + records + shapes
    return shipment(NAMES + b"\x01\x10acme/shop/orders" + errand + bytes([len(body)]), body)


def receipt(answer):
    assert answer.ok, answer.text
    return pyarrow.decompress(answer.content[13:], struct.unpack_from("<I", answer.content, 1)[0], "zstd", True)


def test_records_take_their_values_from_a_page_and_get_their_origin(west):
    west.do("PUT", T, {})
    for _ in range(2):
        assert receipt(post(west, stretch(ENVELOPES + PAGE, pages=[(3, len(PAGE))]))).endswith(b"\x01\x00\x02\x04")
    records = west.records()
    assert [(it.get("key"), it.get("value"), it["origin"]["offset"]) for it in records] == [
        (None, 1, 0),
        ("k", None, 2),
        (None, 23, 3),
    ]
    assert {(it["origin"]["cluster"], it["origin"]["publish_time"]) for it in records} == {
        ("east", "1970-01-01T00:00:00.001Z")
    }


def test_a_stretch_that_does_not_add_up_stores_nothing(west):
    west.do("PUT", T, {})
    for cause, sent in [
        (b"a record is cut short", stretch(ENVELOPES, records=b"\x04")),
        (b"more records than it says", stretch(ENVELOPES, records=b"\x02")),
        (b"does not fit its stretch", stretch(ENVELOPES, end=3)),
        (b"does not fit its stretch", stretch(b"\x80\x08\x05north\x00\x00", records=b"\x01")),
        (b"pages do not fit", stretch(ENVELOPES + PAGE, pages=[(2, len(PAGE))])),
        (b"pages do not fit", stretch(ENVELOPES + PAGE, pages=[(3, 100)])),
        (b"a page is cut short", stretch(ENVELOPES + PAGE[:-1], pages=[(3, len(PAGE) - 1)])),
        (b"more values than records", stretch(ENVELOPES + PAGE + b"x", pages=[(3, len(PAGE) + 1)])),
    ]:
        assert cause in receipt(post(west, sent))
    assert "weighs more" in post(west, stretch(ENVELOPES, records=b"\xff\xff\xff\x7f")).text
    assert west.records() == []


def test_a_malformed_shipment_is_refused(west):
    greeting, chance = NAMES + b"\x00", random.Random(1)
    assert post(west, shipment(greeting)).ok
    assert "version 2" in post(west, b"\x02" + shipment(greeting)[1:]).text
    assert "weighs more" in post(west, shipment(greeting), weight=len(greeting) - 1).text
    assert post(west, shipment(greeting), weight=1 << 30).status_code == 413
    assert post(west, shipment(greeting, claimed=1 << 30)).status_code == 413
    for body in [b"", shipment(NAMES), shipment(greeting, claimed=5), shipment(NAMES + b"\xff" * 9 + b"\x01")]:
        assert post(west, body).status_code == 400, body
    for body in [shipment(greeting, tail=1000), shipment(greeting, tail=1) + b"x"]:
        assert post(west, body).status_code == 400, body
    for _ in range(300):
        errand = bytes(chance.choice([0, 0, 0, 1, 1, 2, 3, 4, 255]) for _ in range(80))
        assert post(west, shipment(NAMES + b"\x01\x05a/b/c" + errand)).status_code in (200, 400), errand
