// Code generated from the Go types by `make types`. DO NOT EDIT.
// What the API sends. console/types_test.go lists the types, and docs/api.md describes each field.

export interface Access {
  id?: string;
  org_id?: string;
  rev?: number;
  status?: State;
  status_detail?: string;
  unreadable?: string;
  as_written?: string;
  publishers: Users;
  subscribers: Users;
}

export interface Calls {
  answered: number;
  timed_out: number;
  failed: number;
  within: number[];
  seconds: number;
}

export interface Change {
  number: number;
  at: string;
  author: string;
  undoes?: number;
  count: number;
  effects: PastEffect[];
}

export interface Client {
  id: string;
  username?: string;
  address?: string;
  protocol?: string;
  connected_at?: string;
  subscriptions: Count;
  in_flight: Count;
  unconfirmed?: boolean;
  own: boolean;
}

export interface Clients {
  bridge: string;
  known: number;
  unconfirmed: number;
  connected: Count;
  total: number;
  offset: number;
  clients: Client[];
  note?: string;
  problem?: string;
  kick_problem?: string;
}

export interface Confirmed {
  bridge: string;
  topic: string;
}

export type Count = number | null;

export interface Counters {
  policy_id: string;
  pattern: string;
  direction?: string;
  received: number;
  bytes: number;
  forwarded: number;
  dropped: Record<string, number>;
  queued: number;
  surplus: number;
  last_message?: string;
  outputs?: Output[];
  calls?: Calls;
  watched?: number;
  stale?: number;
}

export interface Crossing {
  winner: string;
  loser: string;
}

export interface Difference {
  field: string;
  before?: unknown;
  after?: unknown;
}

export interface Dismissed {
  dismissed: number;
}

export interface Drop {
  at: string;
  policy_id: string;
  bridge: string;
  topic: string;
  direction: string;
  reason: string;
  intended: boolean;
  detail?: string;
}

export interface Effect {
  change: string;
  kind: string;
  id?: string;
  name: string;
  fields: Difference[];
  topics?: TopicChange[];
  topic_count?: number;
}

export interface Explanation {
  bridge: string;
  topic: string;
  matches: Match[] | null;
  direction?: string;
  command?: string;
  answer?: string;
  forwarded: boolean;
  reason?: string;
  why: string;
  acl?: string;
  rewrite?: string;
  renamed?: string;
  key?: string;
  ros2?: ROS2[];
  conditional?: boolean;
  entries?: Explanation[];
}

export interface Failure {
  error: string;
  field?: string;
  forcible?: boolean;
}

export interface Finding {
  text: string;
  link?: string;
}

export interface Health {
  kind: string;
  name: string;
  ok: boolean;
  detail?: string;
}

export interface Kicked {
  id: string;
  error?: string;
  forcible?: boolean;
}

export interface Match {
  policy_id: string;
  pattern: string;
  wins: boolean;
  why: string;
}

export interface NodeStatus {
  node_id: number;
  version: string;
  started: string;
  at: string;
  ready: boolean;
  health: Health[];
  spool: Spool;
  cached: number;
}

export interface Outcome {
  change?: number;
  undoes?: number;
  effects: Effect[];
  warnings: string[];
}

export interface Output {
  type: string;
  published: number;
  dropped: Record<string, number>;
}

export interface OutputResult {
  type: string;
  fate: string;
  detail?: string;
  field?: string;
}

export interface Overview {
  verdict: Verdict;
  status: Status;
  policies: PolicySummary;
  rate: Point | null;
}

export interface PastEffect {
  change: string;
  kind: string;
  id?: string;
  name: string;
  fields: Difference[];
  topics?: TopicChange[];
  topic_count?: number;
  before?: unknown;
  after?: unknown;
}

export interface Point {
  at: string;
  received: number;
  forwarded: number;
  dropped: number;
  bytes: number;
  spooled: number;
}

export interface Policy {
  id: string;
  org_id?: string;
  rev?: number;
  status?: State;
  status_detail?: string;
  unreadable?: string;
  as_written?: string;
  pattern: string;
  direction?: string;
  qos: string;
  retained: string;
  acl: string;
  publishers: Users;
  subscribers: Users;
  enabled: boolean;
  action: string;
  bridge?: string;
  ordered: boolean;
  priority: string;
  when?: unknown;
  max_hz?: number;
  max_age_ms?: number;
  stale_after_ms?: number;
  reply?: unknown;
  ros2?: unknown;
  raw: boolean;
  read_only: boolean;
  counters: Counters | null;
  rate: number | null;
  list_position: number;
}

export interface PolicySummary {
  total: number;
  counts: Record<State | "disabled", number>;
  warnings: number;
  stale: number;
  crossings: Crossing[];
  store_problem?: string;
}

export interface Properties {
  content_type?: string;
  response_topic?: string;
  correlation_data?: string;
  correlation_encoding?: string;
  expiry?: number;
  user?: UserPair[];
}

export interface ROS2 {
  topic?: string;
  type: string;
  key?: string;
  message?: unknown;
  payload?: string;
  error?: string;
  filtered?: boolean;
}

export interface Result {
  fate: string;
  detail?: string;
  field?: string;
}

export interface Rewrite {
  id?: string;
  org_id?: string;
  rev?: number;
  status?: State;
  status_detail?: string;
  unreadable?: string;
  as_written?: string;
  position: number;
  action: string;
  source_topic: string;
  dest_topic: string;
  re?: string;
  enabled: boolean;
}

export interface RosField {
  path: string;
  type: string;
  fields?: RosField[];
}

export interface Row {
  id?: string;
  org_id?: string;
  rev?: number;
  status?: State;
  status_detail?: string;
  unreadable?: string;
  as_written?: string;
  pattern: string;
  direction?: string;
  qos: string;
  retained: string;
  acl: string;
  publishers: Users;
  subscribers: Users;
  enabled: boolean;
  action: string;
  bridge?: string;
  ordered: boolean;
  priority: string;
  when?: unknown;
  max_hz?: number;
  max_age_ms?: number;
  stale_after_ms?: number;
  reply?: unknown;
  ros2?: unknown;
  raw: boolean;
}

export interface Sample {
  at: string;
  value: string;
  encoding: "text" | "base64";
  size: number;
  cut: boolean;
  qos: number;
  retain: boolean;
  stored?: boolean;
  properties?: Properties;
  properties_cut?: boolean;
}

export interface Scan {
  bridge: string;
  filter: string;
  granted_qos: number;
  started: string;
  running: boolean;
  messages: number;
  left_out: number;
  ended?: string;
}

export interface Sent {
  key: string;
  milliseconds: number;
  confirmed?: Confirmed[];
  answer?: Sample;
}

export interface Session {
  session?: string;
  user: string;
  role: string;
  org_id: string;
  version: string;
  supabase: boolean;
  bridges: string[];
}

export interface Spool {
  messages: number;
  bytes: number;
  limit: number;
  parked: number;
}

export type State = "active" | "pending" | "error";

export interface Status {
  ready: boolean;
  version: string;
  org_id: string;
  health: Health[];
  spool: Spool;
  drops: Drop[];
  nodes: NodeStatus[];
  absent: number[];
  covered: number[];
  unreported: number[];
  other_version: number[];
}

export interface Stored {
  id?: string;
  org_id?: string;
  rev?: number;
  status?: State;
  status_detail?: string;
  unreadable?: string;
  as_written?: string;
}

export interface Topic {
  bridge: string;
  topic: string;
  last: Sample | null;
  sampled: boolean;
  count: number;
  bytes: number;
  rate: number;
  byte_rate: number;
  retained: boolean;
  scanned: boolean;
  direction?: string;
  fate: string;
  outcome?: TopicOutcome;
  stale_since?: string;
}

export interface TopicChange {
  bridge: string;
  topic: string;
  before: string;
  after: string;
}

export interface TopicDetail {
  bridge: string;
  topic: string;
  last: Sample | null;
  sampled: boolean;
  count: number;
  bytes: number;
  rate: number;
  byte_rate: number;
  retained: boolean;
  scanned: boolean;
  direction?: string;
  fate: string;
  outcome?: TopicOutcome;
  stale_since?: string;
  history: Sample[];
  failure?: TopicFailure;
}

export interface TopicFailure {
  fate: string;
  detail?: string;
  field?: string;
  direction: string;
  parked?: boolean;
  key?: Result;
  outputs?: OutputResult[];
  message: Sample;
}

export interface TopicOutcome {
  fate: string;
  detail?: string;
  field?: string;
  direction: string;
  parked?: boolean;
  key?: Result;
  outputs?: OutputResult[];
  at: string;
}

export interface TopicSummary {
  topics: number;
  rate: number;
  byte_rate: number;
  retained: number;
  stale: number;
  nodes: number;
  cap: number;
  full: boolean;
  left_out: number;
  scan: Scan | null;
  unsearched: number;
}

export interface Tree {
  summary: TopicSummary;
  matched: number;
  total: number;
  offset: number;
  rows: TreeRow[];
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

export interface UserPair {
  name: string;
  value: string;
}

export type Users = string[] | null;

export interface Verdict {
  tone: VerdictTone;
  word: string;
  headline: string;
  findings: Finding[];
}

export type VerdictTone = "good" | "neutral" | "warn" | "bad";

export const callBuckets = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];
