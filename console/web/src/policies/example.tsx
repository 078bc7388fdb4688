import { useState } from "preact/hooks";
import { useLast, usePoll, withQuery } from "../lib/api";
import { ago } from "../lib/format";
import { jsonOf } from "../lib/payload";
import { checkFilter } from "../lib/pattern";
import type { Sample, Topic, TopicDetail } from "../lib/types";
import { Select, TextField } from "../ui/inputs";

const offeredTopics = 50;

export type Example = ReturnType<typeof useExample>;

/** The message that a row's form is built on: the last of a live topic that the pattern matches, or one that is typed. */
export function useExample(pattern: string, rowBridge: string, wanted: boolean) {
  const filter = wanted && !checkFilter(pattern) ? pattern : undefined;
  const listed = usePoll<Topic[]>(filter && withQuery("/topics", { filter, bridge: rowBridge, limit: offeredTopics }), 2000).data;
  const topics = listed?.filter((each) => each.last) ?? [];
  const [chosen, choose] = useState("");
  const [typed, type] = useState<string>();
  const live = topics.find((each) => keyOf(each) === chosen) ?? topics[0];
  const detail = useLast(usePoll<TopicDetail>(live && withQuery("/topics/detail", { bridge: live.bridge, topic: live.topic })).data);
  const last = live && detail && keyOf(detail) === keyOf(live) ? detail.last : live?.last;
  const sample: Pick<Sample, "value" | "encoding" | "cut"> | undefined =
    typed === undefined ? (last ?? undefined) : { value: typed, encoding: "text", cut: false };
  return {
    topics,
    live,
    last,
    sample,
    json: sample && jsonOf(sample),
    topic: live?.topic ?? pattern.replace(/[+#]/g, "example"),
    bridge: live?.bridge ?? rowBridge,
    edited: typed !== undefined,
    type,
    choose: (key: string) => {
      choose(key);
      type(undefined);
    },
  };
}

const keyOf = (topic: Topic) => JSON.stringify([topic.bridge, topic.topic]);

export function ExampleField({ example }: { example: Example }) {
  const { topics, live, last, sample, edited } = example;
  const binary = sample?.encoding === "base64";
  return (
    <div class="stack tight example">
      <TextField
        label="Example payload"
        name="example"
        mono
        rows={3}
        placeholder={binary ? "The last payload is binary" : undefined}
        value={binary ? "" : (sample?.value ?? "")}
        onChange={example.type}
        hint={
          !last ? (
            "No live topic matches the pattern yet. Paste a payload, or scan the broker under Topics."
          ) : edited ? (
            <button type="button" class="plain" onClick={() => example.type(undefined)}>
              Back to the live payload
            </button>
          ) : last.cut ? (
            "Only the start of the last payload is known. The next one will be whole, up to 256 KiB."
          ) : (
            `${last.stored ? "The value that the broker stores" : `The last message, ${ago(last.at)},`} on this topic:`
          )
        }
      />
      {live && (
        <Select
          label="Example topic"
          options={topics.map((each) => [keyOf(each), each.topic])}
          value={keyOf(live)}
          onChange={example.choose}
        />
      )}
    </div>
  );
}
