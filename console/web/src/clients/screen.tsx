import { Check, Plug, SearchX, Unplug, X } from "lucide-preact";
import { useState } from "preact/hooks";
import { useAction, usePoll, useSession, withQuery, write } from "../lib/api";
import { count, dash, date, plural, sentence } from "../lib/format";
import { useRoute } from "../lib/route";
import type { Client, Clients, Kicked } from "../lib/types";
import { Confirm } from "../ui/dialog";
import { BridgePicker, SearchBox, TextField, useBridge } from "../ui/inputs";
import { Empty, IconButton, Name, Notice, PageHead, Refusal } from "../ui/parts";
import { Cell, Column, Rows, usePaging } from "../ui/rows";

const consequence =
  "A client loses its session and queued messages, and its last will may be published. Nothing stops it from connecting again.";

const nameOf = (id: string) => id || "(anonymous)";

function tally({ known, connected, unconfirmed, note }: Clients): string {
  if (unconfirmed) return `${count(known - unconfirmed)} known, ${count(unconfirmed)} unconfirmed, ${count(connected)} connected`;
  if (connected === known) return `${count(known)} connected`;
  return connected === null ? `${count(known)} ${note ? "known" : "listed"}` : `${count(known)} of ${count(connected)} known`;
}

export function ClientsScreen() {
  const bridge = useBridge();
  return <BrokerClients key={bridge} bridge={bridge} />;
}

function BrokerClients({ bridge }: { bridge: string }) {
  const { admin } = useSession();
  const q = useRoute().query("q");
  const paging = usePaging(q);
  const { data, error } = usePoll<Clients>(withQuery("/clients", { bridge, q, ...paging.query }));
  const [selected, setSelected] = useState<string[]>([]);
  const [confirming, setConfirming] = useState(false);
  const [naming, setNaming] = useState(false);
  const [outcomes, setOutcomes] = useState<Kicked[]>();

  const selectable = (client: Client) => admin && !client.own;
  const toggle = (client: Client) => {
    if (selectable(client))
      setSelected(selected.includes(client.id) ? selected.filter((id) => id !== client.id) : [...selected, client.id]);
  };
  const kick = async (ids: string[], force = false) => {
    setOutcomes(await write<Kicked[]>("POST", "/clients/kick", { bridge, ids, force }));
    setSelected([]);
  };
  const byID = admin && data && !data.kick_problem && (
    <button type="button" onClick={() => setNaming(true)}>
      Disconnect by id
    </button>
  );
  const partial = data?.connected !== data?.known || Boolean(data?.unconfirmed);
  return (
    <div class="screen">
      <PageHead title="MQTT clients">
        <BridgePicker />
        {byID}
        {admin && (
          <button
            type="button"
            class="danger"
            disabled={selected.length === 0 || Boolean(data?.kick_problem)}
            onClick={() => setConfirming(true)}
          >
            <Unplug /> Disconnect selected
          </button>
        )}
      </PageHead>
      <div class="toolbar">
        <SearchBox label="Search id, user or address" />
        {data && !data.problem && <span class="soft tally">{tally(data)}</span>}
        {selected.length > 0 && (
          <button type="button" class="plain" onClick={() => setSelected([])}>
            Clear {count(selected.length)} selected
          </button>
        )}
      </div>
      {error && <Notice tone="bad">{error}</Notice>}
      {data?.note && <Notice tone="info">{data.note}</Notice>}
      {data?.kick_problem && selected.length > 0 && <Notice tone="warn">{data.kick_problem}</Notice>}
      {outcomes && <Outcomes outcomes={outcomes} onForce={(ids) => kick(ids, true)} onClose={() => setOutcomes(undefined)} />}
      <div class="card fills">
        {data?.total ? (
          <Rows
            role="grid"
            label="Clients"
            class="clients"
            height={42}
            paging={paging}
            total={data.total}
            offset={data.offset}
            items={data.clients}
            keyOf={(client) => `${client.id} ${client.address ?? ""}`}
            onPick={toggle}
            attributes={(client) => (selectable(client) ? { "aria-selected": selected.includes(client.id) } : { class: "fixed" })}
            columns={
              <>
                <Column>
                  <span class="unseen">Selected</span>
                </Column>
                <Column>Client id</Column>
                <Column class="wider">Username</Column>
                <Column class="roomy">Address</Column>
                <Column class="roomy">Protocol</Column>
                <Column>Connected at</Column>
                <Column class="number wider">Subscriptions</Column>
                <Column class="number roomy">In flight</Column>
              </>
            }
            draw={(client) => (
              <>
                <Cell>
                  {selectable(client) && (
                    <span class="tick">
                      <Check />
                    </span>
                  )}
                </Cell>
                <Cell class="line" title={client.id}>
                  <span class="mono">
                    <Name text={nameOf(client.id)} />
                  </span>
                  {client.unconfirmed && <span class="tag">Unconfirmed</span>}
                  {client.own && <span class="tag">Sluice</span>}
                </Cell>
                <Cell class="wider soft">{client.username ?? dash}</Cell>
                <Cell class="roomy soft">{client.address ?? dash}</Cell>
                <Cell class="roomy soft">{client.protocol ? `MQTT ${client.protocol}` : dash}</Cell>
                <Cell class="soft">{client.connected_at ? date(client.connected_at) : dash}</Cell>
                <Cell class="number wider">{count(client.subscriptions)}</Cell>
                <Cell class="number roomy">{count(client.in_flight)}</Cell>
              </>
            )}
          />
        ) : data?.problem ? (
          <Empty icon={Unplug} title="The clients cannot be listed">
            {sentence(data.problem)}
          </Empty>
        ) : data?.known ? (
          <Empty icon={SearchX} title={partial ? "No known client matches" : "No client matches"} action={partial && byID}>
            None has that in its id, username or address.{partial && " The list is not whole, so the client may still be connected."}
          </Empty>
        ) : (
          data && (
            <Empty icon={Plug} title="No clients are known">
              They show here as they connect to the broker.
            </Empty>
          )
        )}
      </div>
      {confirming && (
        <Confirm
          title={`Disconnect ${plural(selected.length, "client")}?`}
          verb="Disconnect"
          action={() => kick(selected)}
          onClose={() => setConfirming(false)}
        >
          <code class="block">{selected.map(nameOf).join("\n")}</code>
          <p>{consequence}</p>
        </Confirm>
      )}
      {naming && <ByID initial={q.trim()} kick={kick} onClose={() => setNaming(false)} />}
    </div>
  );
}

function ByID({ initial, kick, onClose }: { initial: string; kick: (ids: string[]) => Promise<void>; onClose: () => void }) {
  const [id, setID] = useState(initial);
  return (
    <Confirm title="Disconnect a client by its id" verb="Disconnect" action={() => kick([id])} onClose={onClose}>
      <TextField label="Client id" name="id" mono autofocus value={id} onChange={setID} />
      <p>{consequence}</p>
    </Confirm>
  );
}

function Outcomes({ outcomes, onForce, onClose }: { outcomes: Kicked[]; onForce: (ids: string[]) => Promise<void>; onClose: () => void }) {
  const { run, busy, error } = useAction();
  const doubtful = outcomes.filter((outcome) => outcome.forcible).map((outcome) => outcome.id);
  const failed = outcomes.filter((outcome) => outcome.error);
  return (
    <Notice tone={failed.length ? "bad" : "good"} action={<IconButton icon={X} label="Dismiss" onClick={onClose} />}>
      <p role="status">
        Disconnected {plural(outcomes.length - failed.length, "client")}
        {failed.length > 0 && `; ${count(failed.length)} could not be`}.
      </p>
      {failed.slice(0, 5).map((outcome) => (
        <p key={outcome.id}>
          <code>{nameOf(outcome.id)}</code> {outcome.error}
        </p>
      ))}
      {doubtful.length > 0 && (
        <div class="actions small">
          <button type="button" aria-busy={busy} onClick={() => run(() => onForce(doubtful))}>
            Disconnect anyway
          </button>
          <Refusal error={error} />
        </div>
      )}
    </Notice>
  );
}
