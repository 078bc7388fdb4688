import type { Options } from "../ui/inputs";

export const actions: Options = [
  ["forward", "Forward"],
  ["deny", "Deny", "Cuts a hole in a broader policy, in both directions."],
];

export const directions: Options = [
  ["in", "In", "From the broker to the mesh."],
  ["out", "Out", "From the mesh to the broker, for commands."],
  ["both", "Both", "Either way. It needs MQTT 5."],
];

/** The choices whose meaning depends on the direction. Each is its value, its label, and what it means on the way in and on the way out. */
const choices = {
  qos: [
    ["0", "0", "Subscribes at QoS 0: the lowest latency, and no confirmation.", "Publishes at QoS 0, which the broker does not confirm."],
    ["0/1", "0/1", "Each message keeps its level, up to 1. QoS 1 is confirmed.", "Publishes at QoS 1: at least once."],
    ["1", "1", "Every message gets confirmed delivery, even at QoS 0.", "Publishes at QoS 1: at least once."],
    ["0/1/2", "0/1/2", "Subscribes at QoS 2: a redelivery is not forwarded again.", "Publishes at QoS 2: a reconnect repeats nothing."],
  ],
  retained: [
    ["pass", "Pass", "Forwarded with the retain flag. Nothing is stored.", "The broker retains a command only if its sender asks."],
    ["cache", "Cache", "The last value is kept for a Zenoh get and late subscribers.", "The broker retains every command."],
    ["last", "Last", "Like cache, for every message, retained or not.", "The broker retains every command."],
    ["drop", "Drop", "The flag is dropped. The message is still forwarded.", "No command is retained, and a delete clears nothing."],
  ],
  priority: [
    ["normal", "Normal", "Shares its connections with other policies.", "Shares its connections with other policies."],
    ["high", "High", "Never waits behind telemetry.", "Never waits behind telemetry."],
  ],
  ordered: [
    ["true", "Keep", "One connection carries the messages, in order.", "Each topic's commands keep their order."],
    ["false", "Any", "The whole pool shares the load.", "A command may overtake an earlier one."],
  ],
} as const;

export function optionsFor(name: keyof typeof choices, direction: string): Options {
  return choices[name].map(([value, label, inbound, outbound]) => {
    if (direction === "in" || inbound === outbound) return [value, label, inbound];
    return [value, label, direction === "out" ? outbound : `In: ${inbound} Out: ${outbound}`];
  });
}

export const publishersLabel = (direction: string) =>
  direction === "in" ? "Publishers" : direction === "out" ? "Publishers: users of the mesh" : "Publishers, at the broker and in the mesh";
