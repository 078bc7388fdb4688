-- The history of every edit, and the function through which Sluice writes.

create table public.mqtt_policy_history (
  org_id        uuid not null,
  change        bigint not null,
  serial        bigint not null,
  changed_at    timestamptz not null,
  author        text not null,
  undoes        bigint,
  kind          text not null,
  subject_id    uuid not null,
  before        jsonb,
  after         jsonb,
  running_bytes bigint not null,
  primary key (org_id, change, serial)
);
comment on table public.mqtt_policy_history is 'Kept by triggers: a row for each edit of a policy, a rewrite rule or the workspace lists.';
comment on column public.mqtt_policy_history.change is 'Counts the transactions of the org';
comment on column public.mqtt_policy_history.serial is 'Counts the edits of the org';
comment on column public.mqtt_policy_history.running_bytes is 'The size of all edits of the org up to this one';

alter table public.mqtt_policy_history enable row level security;
create policy "members read" on public.mqtt_policy_history for select to authenticated
  using (org_id in (select sluice.orgs('admin', 'viewer', 'bridge')));

create function sluice.author() returns text
language plpgsql stable set search_path = '' as $$
declare
  claims jsonb := nullif(current_setting('request.jwt.claims', true), '');
begin
  return coalesce(nullif(claims ->> 'email', ''), claims ->> 'sub',
    case when current_setting('role') = 'service_role' then 'a secret key' else 'database user ' || session_user end);
end
$$;

-- The org's newest edit. Sequential scans are off, since the planner may take the table for empty.
create function sluice.last_edit(org uuid) returns public.mqtt_policy_history
language sql stable set search_path = '' set enable_seqscan = off set enable_sort = off as $$
  select * from public.mqtt_policy_history where org_id = org order by change desc, serial desc limit 1
$$;

-- The number of the change that this transaction has made in the org, or null.
create function sluice.current_change(org uuid) returns bigint
language sql stable set search_path = '' as $$
  select change from sluice.last_edit(org) where changed_at = now() and author = sluice.author()
$$;

-- Drops the oldest changes, whole, while the history is over the limits of the Go package policy. The newest stays.
create function sluice.trim_history(org uuid) returns void
language plpgsql set search_path = '' set enable_seqscan = off set enable_sort = off set enable_bitmapscan = off as $$
declare
  newest public.mqtt_policy_history := sluice.last_edit(org);
  oldest_kept public.mqtt_policy_history;
  split boolean;
begin
  select * into oldest_kept from public.mqtt_policy_history
    where org_id = org and serial > newest.serial - 100000 and running_bytes >= newest.running_bytes - 134217728
    order by change, serial limit 1;
  split := exists (select from public.mqtt_policy_history where org_id = org and change = oldest_kept.change and serial < oldest_kept.serial);
  delete from public.mqtt_policy_history where org_id = org and change < least(oldest_kept.change + split::integer, newest.change);
end
$$;

create type sluice.edit as (org_id uuid, subject_id uuid, before jsonb, after jsonb);

-- Records what a statement did, whoever sent it. Its argument is the kind of the table's rows.
create function sluice.write_history() returns trigger
language plpgsql security definer set search_path = '' set enable_nestloop = off set jit = off as $$
declare
  edits sluice.edit[];
  org uuid;
  newest public.mqtt_policy_history;
  number bigint;
begin
  if tg_op = 'INSERT' then
    -- The lists that an org starts with are nobody's edit.
    edits := array(select (org_id, id, null, fields)::sluice.edit
      from (select org_id, id, sluice.fields(stored) - '{id,rev}'::text[] as fields from (select org_id, id, to_jsonb(n) as stored from new_rows n offset 0) n) n
      where fields <> '{}');
  elsif tg_op = 'UPDATE' then
    edits := array(select (org_id, id, sluice.fields(before) - '{id,rev}'::text[], sluice.fields(after) - '{id,rev}'::text[])::sluice.edit
      from (select n.org_id, n.id, to_jsonb(o) as before, to_jsonb(n) as after from new_rows n join old_rows o using (id) offset 0) pair
      where before - '{rev,status,status_detail}'::text[] <> after - '{rev,status,status_detail}'::text[]);
  else
    execute format($select$select array(select (org_id, id, sluice.fields(stored) - '{id,rev}'::text[], null)::sluice.edit
      from (select org_id, id, to_jsonb(o) as stored from %s o offset 0) o)$select$,
      case tg_op when 'DELETE' then 'old_rows' else tg_relid::regclass::text end) into edits;
  end if;

  for org in select distinct org_id from unnest(edits) order by 1 loop
    -- Under this lock the org's numbers have no gaps, and follow the order of commits.
    perform from public.sluice_org where org_id = org for no key update;
    newest := sluice.last_edit(org);
    number := coalesce(sluice.current_change(org), newest.change + 1, 1);
    insert into public.mqtt_policy_history
    select org, number, coalesce(newest.serial, 0) + row_number() over in_order, now(), (select sluice.author()),
      nullif(current_setting('sluice.undoes', true), '')::bigint, tg_argv[0], subject_id, before, after,
      coalesce(newest.running_bytes, 0) + sum(coalesce(pg_column_size(before), 0) + coalesce(pg_column_size(after), 0)) over in_order
    from unnest(edits) with ordinality edit where org_id = org window in_order as (order by ordinality);
    perform sluice.trim_history(org);
  end loop;
  return null;
end
$$;

create function sluice.table_of(kind text) returns text
language sql immutable set search_path = '' as $$
  select 'public.' || case kind when 'policy' then 'mqtt_topic_policy' when 'rewrite' then 'mqtt_topic_rewrite' when 'access' then 'mqtt_workspace_acl' end
$$;

do $$
declare
  kind text;
  event text;
begin
  foreach kind in array array['policy', 'rewrite', 'access'] loop
    foreach event in array array[
      'write_history_on_insert after insert on %s referencing new table as new_rows',
      'write_history_on_update after update on %s referencing old table as old_rows new table as new_rows '
        || $when$when (current_setting('sluice.status_write', true) is distinct from 'on')$when$,
      'write_history_on_delete after delete on %s referencing old table as old_rows',
      'write_history_on_truncate before truncate on %s'
    ] loop
      execute format('create trigger ' || event || ' execute function sluice.write_history(%L)', sluice.table_of(kind), kind);
    end loop;
  end loop;
end
$$;

-- Some changes, newest first. The fields of the query and of the answer are those of the Go types
-- policy.HistoryQuery and policy.HistoryPage.
create function public.sluice_history(org uuid, query text) returns json
language plpgsql stable set search_path = '' set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
  wanted jsonb := query;
  oldest bigint;
  newest bigint;
  start bigint;
begin
  perform sluice.require(org, 'admin', 'viewer', 'bridge');
  select change into oldest from public.mqtt_policy_history where org_id = org order by change, serial limit 1;
  newest := (sluice.last_edit(org)).change;
  start := coalesce(nullif((wanted ->> 'number')::bigint, 0), newest - (wanted ->> 'offset')::bigint);
  return json_build_object('org_id', org, 'total', coalesce(newest - oldest + 1, 0), 'changes', (
    select coalesce(json_agg(json_build_object(
      'number', number, 'at', last.changed_at, 'author', last.author, 'undoes', last.undoes,
      'count', last.serial - listed.first_serial + 1, 'edits', listed.edits) order by number desc), '[]')
    from generate_series(greatest(oldest, start - (wanted ->> 'limit')::bigint + 1), start) number,
      lateral (select * from public.mqtt_policy_history where org_id = org and change = number order by serial desc limit 1) last,
      lateral (
        select min(serial) as first_serial, json_agg(jsonb_build_object('kind', kind, 'id', subject_id)
          || case when before is null then '{}' else jsonb_build_object('before', before) end
          || case when after is null then '{}' else jsonb_build_object('after', after) end order by serial) as edits
        from (select * from public.mqtt_policy_history where org_id = org and change = number order by serial limit (wanted ->> 'edits')::integer) first
      ) listed));
end
$$;

-- Keeps every other edit of the org from finishing until this transaction ends, and returns the org's revision.
create function sluice.hold_revision(org uuid) returns text
language sql security definer set search_path = '' as $$
  select sluice.begin_edit(org);
  select revision::text from public.sluice_org where org_id = org for no key update;
$$;

-- Stores a write that Sluice has checked against the revision known, unless the org has left that behind.
-- The fields are those of the Go type supabase.write. It names the columns, so a new one needs only its grant.
create function public.sluice_write(org uuid, known text, write text) returns json
language plpgsql set search_path = '' set enable_nestloop = off set jit = off as $$
declare
  request jsonb := write;
  part record;
  target text;
  columns text;
  given_columns text;
  replaced jsonb := '[]';
  added jsonb := '[]';
  saved jsonb;
  as_saved constant text := $select$select coalesce(jsonb_agg(sluice.saved($1, stored)::jsonb -> 'saved'), '[]') from written$select$;
begin
  if sluice.hold_revision(org) is distinct from known then
    return json_build_object('org_id', org, 'stale', true);
  end if;
  perform set_config('sluice.undoes', coalesce(request ->> 'undoes', ''), true);
  for part in select * from jsonb_to_recordset(request -> 'parts') as (kind text, columns text[], deleted uuid[], replaced jsonb, added jsonb) loop
    target := sluice.table_of(part.kind);
    select string_agg(quote_ident(name), ', '), string_agg('given.' || quote_ident(name), ', ') into columns, given_columns from unnest(part.columns) name;
    if part.deleted is not null then
      execute format('delete from %s where org_id = $1 and id in (select unnest($2))', target) using org, part.deleted;
    end if;
    if part.replaced is not null then
      execute format($update$with written as (
        update %1$s kept set (%2$s) = row(%3$s) from jsonb_populate_recordset(null::%1$s, $2) given
        where kept.org_id = $1 and kept.id = given.id returning to_jsonb(kept) as stored) $update$ || as_saved, target, columns, given_columns)
      into saved using org, part.replaced;
      replaced := replaced || saved;
    end if;
    if part.added is not null then
      execute format($insert$with written as (
        insert into %1$s as kept (org_id, %2$s) select $1, %3$s from jsonb_populate_recordset(null::%1$s, $2) with ordinality given
        order by given.ordinality returning to_jsonb(kept) as stored) $insert$ || as_saved, target, columns, given_columns)
      into saved using org, part.added;
      added := added || saved;
    end if;
  end loop;
  return json_build_object('org_id', org, 'replaced', replaced, 'added', added, 'change', sluice.current_change(org),
    'revision', (select revision from public.sluice_org where org_id = org));
end
$$;

-- A node's bridges are kept so that a write from elsewhere may name them.
alter table public.sluice_node add column bridges text[];

create function public.sluice_report_bridges(org uuid, node integer, names text) returns json
language sql security definer set search_path = '' as $$
  select sluice.require(org, 'bridge');
  update public.sluice_node set bridges = array(select left(jsonb_array_elements_text(names::jsonb), 128) limit 1000) where org_id = org and node_id = node;
  select json_build_object('org_id', org);
$$;

-- The bridges of every node that is not retired. An older node names its own only in its statuses.
create function public.sluice_bridges(org uuid) returns json
language sql stable set search_path = '' as $$
  select sluice.require(org, 'admin', 'viewer', 'bridge');
  select json_build_object('org_id', org, 'bridges', array(
    select unnest(bridges) from public.sluice_node where org_id = org
    union select bridge from public.sluice_node_status where org_id = org and bridge <> ''));
$$;
