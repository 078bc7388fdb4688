"""Prints rosbags.jsonl: what an independent implementation makes of every type.

    python rosbags_answers.py > rosbags.jsonl

It needs rosbags 0.11.0 (Apache-2.0, by Ternaris) and uses nothing of Sluice. Each line has a
type's hash and seeded random messages, as JSON and as the CDR that rosbags wrote and read back.
The Go tests require Sluice to produce the same bytes.
"""

import json
import random
from pathlib import Path

import numpy
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

PACKAGES = {
    "builtin_interfaces", "diagnostic_msgs", "geometry_msgs", "nav_msgs",
    "sensor_msgs", "std_msgs", "tf2_msgs", "demo",
}
PLACEHOLDER = "structure_needs_at_least_one_member"
DTYPES = {"byte": "uint8", "char": "uint8"}


def primitive(rng, name, bound):
    if name == "bool":
        return rng.random() < 0.5
    if name == "string":
        text = "".join(rng.choices('abcXYZ09 /"\\\né€🤖', k=rng.randint(0, 7)))
        return text.encode()[: bound or None].decode(errors="ignore")
    if name.startswith("float"):
        number = rng.uniform(-1, 1) * 10.0 ** rng.choice([0, 0, 2, -12, 30])
        return float(str(numpy.dtype(name).type(number)))
    limits = numpy.iinfo(DTYPES.get(name, name))
    return rng.choice([limits.min, limits.max, rng.randint(limits.min, limits.max)])


def draw(rng, store, node):
    """Returns a random value twice: for JSON, and for rosbags."""
    kind, detail = node
    if kind == Nodetype.BASE:
        value = primitive(rng, *detail)
        # rosbags packs a single byte as signed; the bits are the same.
        return value, value - 256 if detail[0] == "byte" and value > 127 else value
    if kind == Nodetype.NAME:
        drawn = {name: draw(rng, store, inner) for name, inner in store.fielddefs[detail][1]}
        if PLACEHOLDER in drawn:
            return {}, store.types[detail](0)
        return {name: pair[0] for name, pair in drawn.items()}, store.types[detail](*(pair[1] for pair in drawn.values()))
    element, length = detail
    count = length if kind == Nodetype.ARRAY else rng.randint(0, length or 3)
    drawn = [draw(rng, store, element) for _ in range(count)]
    plain = [pair[0] for pair in drawn]
    if element[0] == Nodetype.BASE and element[1][0] != "string":
        return plain, numpy.array(plain, dtype=DTYPES.get(element[1][0], element[1][0]))
    return plain, [pair[1] for pair in drawn]


def answer(distro, store, name):
    rng = random.Random(name)
    samples = []
    for _ in range(8 if name.startswith("demo/") else 3):
        plain, message = draw(rng, store, (Nodetype.NAME, name))
        cdr = bytes(store.serialize_cdr(message, name, little_endian=True))
        assert bytes(store.serialize_cdr(store.deserialize_cdr(cdr, name), name, little_endian=True)) == cdr
        samples.append({"json": plain, "cdr": cdr.hex()})
    line = {"distro": distro, "type": name, "hash": store.hash_rihs01(name), "samples": samples}
    print(json.dumps(line, separators=(",", ":")))


def main():
    jazzy, humble = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS2_HUMBLE)
    for file in sorted(Path(__file__).parent.glob("msgs/demo/msg/*.msg")):
        jazzy.register(get_types_from_msg(file.read_text(), f"demo/msg/{file.stem}"))
    for name in sorted(jazzy.fielddefs):
        if name.split("/")[0] in PACKAGES:
            answer("jazzy", jazzy, name)
            if name in humble.fielddefs and humble.fielddefs[name][1] != jazzy.fielddefs[name][1]:
                answer("humble", humble, name)


main()
