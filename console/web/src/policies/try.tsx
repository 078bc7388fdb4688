import { useState } from "preact/hooks";
import { usePoll, useSession, withQuery } from "../lib/api";
import { outcome, sentence } from "../lib/format";
import { useRoute } from "../lib/route";
import type { Explanation, ROS2, TopicDetail } from "../lib/types";
import { binder, Choice, TextField } from "../ui/inputs";
import { Chip } from "../ui/parts";

export function TryTab() {
  const { query } = useRoute();
  return (
    <div class="card access trial">
      <TryMessage roomy bridge={query("bridge")} topic={query("topic")} />
    </div>
  );
}

/** Runs a message through the saved policies, and sends nothing. */
export function TryMessage(props: { bridge: string; topic?: string; roomy?: boolean }) {
  const { bridges } = useSession();
  const [draft, setDraft] = useState({ try: props.topic ?? "", try_payload: "", try_username: "", try_client_id: "", try_bridge: "" });
  const bind = binder(draft, setDraft);
  const topic = draft.try;
  const bridge = draft.try_bridge || (bridges.find((name) => name === props.bridge) ?? bridges[0] ?? "");
  const live = usePoll<TopicDetail[]>(topic && !/[+#]/.test(topic) ? withQuery("/topics", { bridge, filter: topic }) : undefined, 5000)
    .data?.[0];
  const last = live?.topic === topic && live.last?.encoding === "text" && !live.last.cut ? live.last.value : undefined;
  const question = { topic, bridge, payload: draft.try_payload || undefined, username: draft.try_username, client_id: draft.try_client_id };
  const { data, error } = usePoll<Explanation>(topic ? "/explain" : undefined, 5000, question);
  const fromROS = data?.direction === "out" && Boolean(data.ros2);
  return (
    <section class="try stack">
      <TextField
        label="Try a topic"
        mono
        autofocus={props.roomy}
        placeholder="robots/r1/state"
        error={error && sentence(error)}
        hint="Against the saved policies. Nothing is sent."
        {...bind("try")}
      />
      {(props.roomy ?? Boolean(topic)) && (
        <>
          {bridges.length > 1 && (
            <Choice label="On the bridge" options={bridges.map((name) => [name, name])} {...bind("try_bridge")} value={bridge} />
          )}
          <TextField
            label="Payload"
            mono
            rows={props.roomy ? 4 : 2}
            hint={
              fromROS
                ? "Also taken as the ROS message or request, written as JSON."
                : last &&
                  last !== draft.try_payload && (
                    <button type="button" class="plain" onClick={() => setDraft({ ...draft, try_payload: last })}>
                      Use the topic's last payload
                    </button>
                  )
            }
            {...bind("try_payload")}
          />
          {data?.direction !== "out" && (
            <div class="columns">
              <TextField label="Publisher" mono hint="Its user name, where the broker stamps that." {...bind("try_username")} />
              <TextField label="Client id" mono {...bind("try_client_id")} />
            </div>
          )}
        </>
      )}
      {data &&
        [data, ...(data.entries ?? [])].map((explanation, i) => (
          <Explained key={i} explanation={explanation} withPayload={Boolean(draft.try_payload)} />
        ))}
    </section>
  );
}

function Explained({ explanation, withPayload }: { explanation: Explanation; withPayload: boolean }) {
  const failing = explanation.ros2?.some((output) => output.error && !output.filtered);
  return (
    <div class="explained">
      {!explanation.forwarded ? (
        <Chip tone="warn">{outcome(explanation.reason)}</Chip>
      ) : failing ? (
        <Chip tone="warn">{explanation.direction === "out" ? "An entry fails" : "Partly forwarded"}</Chip>
      ) : explanation.conditional && !withPayload ? (
        <Chip tone="neutral">Depends on the payload</Chip>
      ) : (
        <Chip tone="good">{explanation.direction === "out" ? "Goes to the broker" : "Forwarded"}</Chip>
      )}
      <p>{sentence(explanation.why)}</p>
      {explanation.command && <p>As a command it is {explanation.command}.</p>}
      {explanation.answer && <p>A call is answered by {explanation.answer}.</p>}
      {explanation.matches
        ?.filter((match) => !match.wins)
        .map((match) => (
          <p key={match.policy_id} class="soft">
            <code>{match.pattern}</code> {match.why}
          </p>
        ))}
      {[explanation.acl, explanation.rewrite].map(
        (line) =>
          line && (
            <p key={line} class="soft">
              {sentence(line)}
            </p>
          ),
      )}
      {explanation.key && (
        <p>
          Zenoh key <code>{explanation.key}</code>
        </p>
      )}
      {explanation.ros2?.map((output, i) => (
        <Rendered key={i} output={output} />
      ))}
    </div>
  );
}

/** What one ROS 2 output makes of a payload, or one entry of a ROS message. */
export function Rendered({ output }: { output: ROS2 }) {
  return (
    <div class="stack tight rendered">
      <p>
        ROS 2 <code>{output.topic ?? output.type}</code>
      </p>
      {output.error && <p class={output.filtered ? "soft" : "ink bad"}>Not published: {output.error}</p>}
      {output.payload !== undefined && (
        <pre class="payload" aria-label="Published payload">
          {output.payload}
        </pre>
      )}
      {output.message !== undefined && <pre class="payload">{JSON.stringify(output.message, null, 2)}</pre>}
    </div>
  );
}
