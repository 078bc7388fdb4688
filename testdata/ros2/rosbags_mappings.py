"""Prints rosbags_mappings.jsonl: payloads with the CDR that their mappings must give.

    python rosbags_mappings.py > rosbags_mappings.jsonl

It needs rosbags 0.11.0 (Apache-2.0, by Ternaris) and uses nothing of Sluice. Each message is built
here from its values. The topic is fleet/amr-7/12, under the pattern fleet/+/#.
"""

import json
from math import inf, nan

import numpy
from rosbags.typesys import Stores, get_typestore

STORE = get_typestore(Stores.ROS2_JAZZY)


def new(name, *values):
    return STORE.types[name.replace("/", "/msg/")](*values)


def header(frame=""):
    return new("std_msgs/Header", new("builtin_interfaces/Time", 1800000000, 5), frame)


def case(fields, payload, message):
    output = {"type": message.__msgtype__, "fields": fields}
    cdr = bytes(STORE.serialize_cdr(message, message.__msgtype__, little_endian=True))
    print(json.dumps({"output": output, "payload": payload, "cdr": cdr.hex()}))


def status(level, name, *pairs):
    return new("diagnostic_msgs/DiagnosticStatus", level, name, "", "amr-7", [new("diagnostic_msgs/KeyValue", *pair) for pair in pairs])


ERRORS = {"status": {"each": "errors", "fields": {
    "level": "l", "name": "n", "hardware_id": {"template": "$1"},
    "values": {"each": "refs", "optional": True, "fields": {"key": "0", "value": "1"}},
}}}
case(ERRORS, '{"errors": []}', new("diagnostic_msgs/DiagnosticArray", header(), []))
case(ERRORS, '{"errors": [{"l": 1, "n": "a", "refs": [["k", "é"], ["kk", 7]]}, {"l": 2, "n": "lift"}]}',
     new("diagnostic_msgs/DiagnosticArray", header(), [status(1, "a", ("k", "é"), ("kk", "7")), status(2, "lift")]))

JOINTS = {
    "header.frame_id": {"template": "$1/base_link"},
    "name": {"each": ".", "when": {"p": {"exists": True}}, "fields": {".": "n"}},
    "position": {"each": ".", "when": {"p": {"exists": True}}, "fields": {".": {"path": "p", "scale": 0.5}}},
}
for payload, names, positions in [('[{"n": "x"}]', [], []), ('[{"n": "hip", "p": 3}, {"n": "x"}, {"n": "knee", "p": -inf}]', ["hip", "knee"], [1.5, -inf])]:
    case(JOINTS, payload, new("sensor_msgs/JointState", header("amr-7/base_link"), names, numpy.array(positions, "float64"), numpy.array([]), numpy.array([])))

case(None, '{"x": null, "y": -nan, "z": Infinity}\0', new("geometry_msgs/Point", nan, nan, inf))
case(None, '{"voltage": 12.5, "cell_voltage": [4, null]}', new(
    "sensor_msgs/BatteryState", header(), 12.5, *[nan] * 6, 0, 0, 0, False, numpy.array([4, nan], "float32"), numpy.array([], "float32"), "", ""))
