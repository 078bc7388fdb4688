// What the API sends. docs/api.md describes each field.

export interface Session {
  user: string;
  role: string;
  org_id: string;
  version: string;
  supabase: boolean;
  bridges: string[];
}
export interface Health {
  kind: string;
  name: string;
  ok: boolean;
  detail?: string;
}
export interface Spool {
  messages: number;
  bytes: number;
  limit: number;
}
export interface Drop {
  at: string;
  policy_id: string;
  topic: string;
  reason: string;
  detail?: string;
}
export interface NodeStatus {
  node_id: number;
  version: string;
  started: string;
  ready: boolean;
  health: Health[];
  spool: Spool;
  cached: number;
}
export interface Status {
  ready: boolean;
  health: Health[];
  spool: Spool;
  drops: Drop[];
  nodes: NodeStatus[];
  absent: number[];
}
export interface Point {
  at: string;
  received: number;
  forwarded: number;
  dropped: number;
  bytes: number;
  spooled: number;
}

export type State = "active" | "pending" | "error";
export interface Stored {
  id?: string;
  status?: State;
  status_detail?: string;
}
export interface Lists {
  publishers: string[] | null;
  subscribers: string[] | null;
}

export interface PolicyFields extends Lists {
  pattern: string;
  qos: string;
  retained: string;
  acl: string;
  enabled: boolean;
  action: string;
  bridge?: string;
  ordered: boolean;
  priority: string;
  max_hz?: number;
  max_age_ms?: number;
  ros2?: unknown[];
  raw: boolean;
}
export interface Counters {
  received: number;
  forwarded: number;
  queued: number;
  dropped: Record<string, number>;
  last_message?: string;
  outputs?: { type: string; published: number; dropped: Record<string, number> }[];
}
export interface Policy extends PolicyFields, Stored {
  id: string;
  read_only: boolean;
  counters: Counters | null;
  rate: number | null;
}
export interface PolicySummary {
  total: number;
  counts: Record<State | "disabled", number>;
  warnings: number;
  crossings: { winner: string; loser: string }[];
  store_problem?: string;
}
export interface Rewrite extends Stored {
  position: number;
  action: string;
  source_topic: string;
  dest_topic: string;
  re?: string;
  enabled: boolean;
}
export interface Explanation {
  matches: { policy_id: string; pattern: string; wins: boolean; why: string }[] | null;
  forwarded: boolean;
  why: string;
  acl?: string;
  rewrite?: string;
  key?: string;
  ros2?: { topic?: string; type: string; error?: string }[];
  entries?: Explanation[];
}

export interface Sample {
  at: string;
  value: string;
  encoding: "text" | "base64";
  size: number;
  cut: boolean;
  qos: number;
  retain: boolean;
}
export interface Topic {
  bridge: string;
  topic: string;
  last: Sample;
  sampled: boolean;
  count: number;
  bytes: number;
  rate: number;
  retained: boolean;
  scanned: boolean;
  fate: string;
}
export interface TopicDetail extends Topic {
  history: Sample[];
}
export interface Scan {
  filter: string;
  granted_qos: number;
  running: boolean;
  messages: number;
  left_out: number;
  ended?: string;
}
export interface TopicSummary {
  topics: number;
  rate: number;
  byte_rate: number;
  retained: number;
  nodes: number;
  cap: number;
  full: boolean;
  left_out: number;
  scan: Scan | null;
}
export interface TreeRow {
  path: string;
  name: string;
  depth: number;
  below: number;
  open: boolean;
  rate: number;
  topic: Topic | null;
}
export interface Tree {
  summary: TopicSummary;
  matched: number;
  total: number;
  offset: number;
  rows: TreeRow[];
}

export interface Client {
  id: string;
  username?: string;
  address?: string;
  protocol?: string;
  connected_at?: string;
  subscriptions: number | null;
  in_flight: number | null;
  own: boolean;
}
export interface Clients {
  known: number;
  connected: number | null;
  total: number;
  offset: number;
  clients: Client[];
  note?: string;
  problem?: string;
  kick_problem?: string;
}
export interface Kicked {
  id: string;
  error?: string;
}
