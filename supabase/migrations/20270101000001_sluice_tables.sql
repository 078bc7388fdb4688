-- Sluice's tables, and who may see their rows. Needs PostgreSQL 15 or later.

-- What the API must not expose lives here.
create schema sluice;

create table public.org_member (
  org_id  uuid not null default gen_random_uuid(),
  user_id uuid not null references auth.users on delete cascade,
  role    text not null constraint role_must_be_admin_viewer_or_bridge check (role in ('admin', 'viewer', 'bridge')),
  primary key (org_id, user_id)
);
create index on public.org_member (user_id);

-- The revision is random, so that a restored backup never repeats one. Realtime
-- watches this table alone: it sees deletes, and no status write.
create table public.sluice_org (
  org_id   uuid primary key,
  revision uuid not null default gen_random_uuid()
);
comment on table public.sluice_org is 'Kept by triggers: the revision changes with every edit in the org.';

create table public.mqtt_topic_policy (
  id            uuid primary key default gen_random_uuid(),
  org_id        uuid not null,
  pattern       text not null,
  status        text not null default 'pending',
  status_detail text not null default '',
  qos           text not null default '0/1',
  retained      text not null default 'pass',
  acl           text not null default 'inherit',
  publishers    text[],
  subscribers   text[],
  enabled       boolean not null default true,
  action        text not null default 'forward',
  bridge        text,
  ordered       boolean not null default true,
  priority      text not null default 'normal',
  max_hz        double precision,
  max_age_ms    bigint,
  ros2          jsonb,
  raw           boolean not null default true,
  rev           bigint not null default 1,
  created_at    timestamptz not null default clock_timestamp(),
  constraint one_policy_per_pattern_and_bridge unique nulls not distinct (org_id, pattern, bridge)
);
comment on column public.mqtt_topic_policy.pattern is 'An MQTT filter, such as robots/+/state or robots/#';
comment on column public.mqtt_topic_policy.status is 'Set by Sluice: pending, active or error';
comment on column public.mqtt_topic_policy.qos is '0/1, 0, 1 or 0/1/2';
comment on column public.mqtt_topic_policy.retained is 'pass, cache or drop';
comment on column public.mqtt_topic_policy.acl is 'inherit the workspace lists, or override them with publishers and subscribers';
comment on column public.mqtt_topic_policy.action is 'forward or deny';
comment on column public.mqtt_topic_policy.bridge is 'The name of one bridge, or null for every bridge';
comment on column public.mqtt_topic_policy.priority is 'normal or high';

create table public.mqtt_topic_rewrite (
  id            uuid primary key default gen_random_uuid(),
  org_id        uuid not null,
  position      bigint not null default 0,
  source_topic  text not null,
  dest_topic    text not null,
  status        text not null default 'pending',
  status_detail text not null default '',
  action        text not null default 'publish',
  re            text,
  enabled       boolean not null default true,
  rev           bigint not null default 1,
  created_at    timestamptz not null default clock_timestamp()
);
create index on public.mqtt_topic_rewrite (org_id);
comment on column public.mqtt_topic_rewrite.action is 'publish, subscribe or all';

create table public.mqtt_workspace_acl (
  id            uuid primary key default gen_random_uuid(),
  org_id        uuid not null unique,
  publishers    text[],
  subscribers   text[],
  status        text not null default 'pending',
  status_detail text not null default '',
  rev           bigint not null default 1
);
comment on table public.mqtt_workspace_acl is 'The lists that policies inherit. Null admits anyone, and an empty list nobody.';

create table public.sluice_node (
  org_id    uuid not null,
  node_id   integer not null,
  last_seen timestamptz not null,
  -- False once the node has stopped, or a sweep has found it silent.
  counted   boolean not null,
  -- The process that reports, and its latest report: a request that comes late is ignored.
  run       uuid not null,
  serial    bigint not null,
  primary key (org_id, node_id)
);

-- A subject is a policy, a rewrite rule or the workspace lists. Only reports change
-- this table, so it never competes with an edit for a lock.
create table public.sluice_node_status (
  org_id        uuid not null,
  node_id       integer not null,
  subject_id    uuid not null,
  bridge        text not null,
  rev           bigint not null,
  status        text not null check (status in ('active', 'pending', 'error')),
  status_detail text not null,
  primary key (org_id, node_id, subject_id, bridge)
);

-- Orgs whose status columns are behind, because an edit held a row when its status changed.
create table sluice.unsettled_org (org_id uuid primary key);

-- The caller's orgs in which it has one of the roles.
create function sluice.orgs(variadic roles text[]) returns setof uuid
language sql stable security definer set search_path = '' as $$
  select org_id from public.org_member where user_id = auth.uid() and role = any (roles)
$$;

alter table public.org_member enable row level security;
alter table sluice.unsettled_org enable row level security;
create policy "members see themselves, and admins everyone" on public.org_member for select to authenticated
  using (user_id = (select auth.uid()) or org_id in (select sluice.orgs('admin')));

do $$
declare
  name text;
begin
  foreach name in array array['mqtt_topic_policy', 'mqtt_topic_rewrite', 'mqtt_workspace_acl', 'sluice_org', 'sluice_node', 'sluice_node_status'] loop
    execute format('alter table public.%I enable row level security', name);
    execute format($policy$create policy "members read" on public.%I for select to authenticated
      using (org_id in (select sluice.orgs('admin', 'viewer', 'bridge')))$policy$, name);
  end loop;
  foreach name in array array['mqtt_topic_policy', 'mqtt_topic_rewrite', 'mqtt_workspace_acl'] loop
    execute format($policy$create policy "admins write" on public.%I for all to authenticated
      using (org_id in (select sluice.orgs('admin')))$policy$, name);
  end loop;

  if exists (select from pg_publication where pubname = 'supabase_realtime' and not puballtables) then
    alter publication supabase_realtime add table public.sluice_org;
  end if;
end
$$;
