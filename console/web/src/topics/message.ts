import { fromHex, toHex } from "../lib/payload";
import type { Sample, UserPair } from "../lib/types";
import type { Options } from "../ui/inputs";

/** A message while it is written. A text area holds only LF, so crlf says what its line ends stand for. */
export const blankMessage = {
  way: "broker",
  topic: "",
  payload: "",
  format: "text",
  crlf: false,
  qos: "0",
  retain: false,
  content_type: "",
  response_topic: "",
  correlation_data: "",
  correlation_hex: false,
  expiry: "",
  user: [] as UserPair[],
};

export type Message = typeof blankMessage;

export const ways: Options = [
  ["broker", "Broker", "As a device would."],
  ["put", "Mesh", "As a command from the mesh. Nothing tells whether a broker got it."],
  ["confirmed", "Confirmed", "As a command from the mesh, waiting until the broker has it."],
  ["call", "Call", "As a command from the mesh, waiting for the device's answer."],
];

/** The property by which Sluice knows its own messages. One that was sent with it again would be dropped as an echo. */
const stamp = "sluice.stamp";

const textToHex = (text: string) => toHex(btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("")));

/** A message that sends the same bytes as one that was seen. */
export function messageFrom(topic: string, { value, encoding, qos, retain, properties = {} }: Sample): Message {
  const crlf = value.includes("\r\n") && !/\r(?!\n)|(?<!\r)\n/.test(value);
  const hex = encoding === "base64" ? toHex(value) : value.includes("\r") && !crlf ? textToHex(value) : undefined;
  const { correlation_data: correlation = "", correlation_encoding } = properties;
  const correlationHex =
    correlation_encoding === "base64" ? toHex(correlation) : /[\r\n]/.test(correlation) ? textToHex(correlation) : undefined;
  return {
    way: "broker",
    topic,
    payload: hex ?? value.replaceAll("\r\n", "\n"),
    format: hex === undefined ? "text" : "hex",
    crlf,
    qos: String(qos),
    retain,
    content_type: properties.content_type ?? "",
    response_topic: properties.response_topic ?? "",
    correlation_data: correlationHex ?? correlation,
    correlation_hex: correlationHex !== undefined,
    expiry: String(properties.expiry ?? ""),
    user: properties.user?.filter(({ name }) => name !== stamp) ?? [],
  };
}

export const hasProperties = (m: Message) =>
  Boolean(m.content_type + m.response_topic + m.correlation_data + m.expiry) || m.user.length > 0;

/** The body of a request to publish or to call. In the mesh, the row decides the QoS and the expiry. */
export function publicationOf(bridge: string, m: Message) {
  const mesh = m.way !== "broker";
  if (!mesh && !/^\d{0,9}$/.test(m.expiry.trim())) throw new Error("the expiry must be a whole number of seconds, or empty for none");
  const text = m.crlf ? m.payload.replace(/\r?\n/g, "\r\n") : m.payload;
  return {
    bridge,
    topic: m.topic,
    ...(mesh ? { mesh, confirm: m.way === "confirmed" } : { qos: Number(m.qos) }),
    retain: m.retain,
    ...(m.format === "hex" ? { payload: fromHex(m.payload, "payload"), encoding: "base64" } : { payload: text }),
    properties: {
      content_type: m.content_type,
      response_topic: m.response_topic,
      ...(m.correlation_hex
        ? { correlation_data: fromHex(m.correlation_data, "correlation data"), correlation_encoding: "base64" }
        : { correlation_data: m.correlation_data }),
      expiry: mesh ? 0 : Number(m.expiry),
      user: m.user.filter(({ name, value }) => name || value),
    },
  };
}
