-- The functions that Sluice calls. Each answers with one JSON object that holds org_id,
-- so that no row limit cuts an answer short and nothing else can pass for one.
-- Those that edit run as the caller, under row-level security.
-- JSON arguments are declared as text, because Supabase Lite encodes a jsonb argument twice.

-- Returns the caller's role in the org, or refuses. A secret key has the role "service", which may do anything.
create function sluice.require(org uuid, variadic roles text[]) returns text
language plpgsql stable security definer set search_path = '' as $$
declare
  held text;
begin
  if current_setting('role') = 'service_role' then
    if not exists (select from public.sluice_org where org_id = org) then
      raise sqlstate 'PT403' using message = format('there is no org %s', org);
    end if;
    return 'service';
  end if;
  select role into held from public.org_member where org_id = org and user_id = auth.uid();
  if held is null then
    raise sqlstate 'PT403' using message = format('this user is not a member of org %s', org);
  elsif held <> all (roles) then
    raise insufficient_privilege using message = format('its role in org_member is %s, and this takes %s', held, array_to_string(roles, ' or '));
  end if;
  return held;
end
$$;

create function sluice.refuse_missing() returns void
language plpgsql set search_path = '' as $$
begin
  raise sqlstate 'PT404' using message = 'it does not exist, or was deleted meanwhile';
end
$$;

-- Lets one admin's edit in at a time, so that two of many rows cannot deadlock.
create function sluice.begin_edit(org uuid) returns void
language sql set search_path = '' as $$
  select sluice.require(org, 'admin');
  select pg_advisory_xact_lock(hashtext('sluice edit'), hashtext(org::text));
$$;

-- A stored row as Sluice reads it. Columns are left out by name, so one that a later
-- migration adds is sent unless it is null. Nulls inside ros2 are the user's, and stay.
create function sluice.fields(stored jsonb) returns jsonb
language sql immutable
return jsonb_strip_nulls(stored - '{org_id,status,status_detail,created_at,ros2}'::text[])
  || case when stored -> 'ros2' <> 'null' then jsonb_set('{}', '{ros2}', stored -> 'ros2') else '{}' end;

create function public.sluice_role(org uuid) returns json
language sql stable set search_path = '' as $$
  select json_build_object('org_id', org, 'role', sluice.require(org, 'admin', 'viewer', 'bridge'))
$$;

-- Being stable, it reads everything at one moment. It leaves the rows out if the caller knows this revision.
create function public.sluice_snapshot(org uuid, known text default '', with_status boolean default false) returns json
language plpgsql stable set search_path = '' set jit = off as $$
declare
  latest text;
begin
  perform sluice.require(org, 'admin', 'viewer', 'bridge');
  select revision into strict latest from public.sluice_org where org_id = org;
  return json_build_object('org_id', org, 'revision', latest,
    'snapshot', case when latest is distinct from known then json_build_object(
      'policies', (select coalesce(json_agg(sluice.fields(stored) order by created_at, id), '[]')
        from (select id, created_at, to_jsonb(p) as stored from public.mqtt_topic_policy p where org_id = org offset 0) listed),
      'rewrites', (select coalesce(json_agg(sluice.fields(to_jsonb(r)) order by position, created_at, id), '[]')
        from public.mqtt_topic_rewrite r where org_id = org),
      'access', coalesce((select sluice.fields(to_jsonb(a)) from public.mqtt_workspace_acl a where org_id = org), '{}')) end,
    'statuses', case when with_status then
      (select coalesce(json_object_agg(id, json_build_array(status, status_detail)), '{}') from sluice.merged(org)) end);
end
$$;

-- Saves all of the policies or none. One with an id replaces that row, and one
-- without replaces the row with its pattern and bridge, or is added.
create function public.sluice_save_policies(org uuid, policies text) returns json
language plpgsql set search_path = '' set enable_nestloop = off set jit = off set plan_cache_mode = force_custom_plan as $$
declare
  given public.mqtt_topic_policy[];
  ids uuid[];
  written bigint;
begin
  perform sluice.begin_edit(org);
  given := array(select g from jsonb_populate_recordset(null::public.mqtt_topic_policy, policies::jsonb) g);
  perform sluice.refuse_duplicate(pattern, bridge) from unnest(given) group by pattern, bridge having count(*) > 1;
  perform sluice.refuse(format('the row with id %s is given twice: keep one', id)) from unnest(given) group by id having count(id) > 1;
  ids := array(
    select coalesce(g.id, namesake.id) from unnest(given) with ordinality g
    left join (
      select p.* from public.mqtt_topic_policy p where org_id = org and not exists (select from unnest(given) g where g.id = p.id)
    ) namesake on namesake.pattern = g.pattern and coalesce(namesake.bridge, '') = coalesce(g.bridge, '')
    order by g.ordinality);

  update public.mqtt_topic_policy p
  set (pattern, qos, retained, acl, publishers, subscribers, enabled, action, bridge, ordered, priority, max_hz, max_age_ms, ros2, raw)
    = (g.pattern, g.qos, g.retained, g.acl, g.publishers, g.subscribers, g.enabled, g.action, g.bridge, g.ordered, g.priority, g.max_hz, g.max_age_ms, g.ros2, g.raw)
  from unnest(given) with ordinality g where p.org_id = org and p.id = ids[g.ordinality];
  get diagnostics written = row_count;
  if written < cardinality(array_remove(ids, null)) then
    perform sluice.refuse_missing();
  end if;
  insert into public.mqtt_topic_policy
    (org_id, pattern, qos, retained, acl, publishers, subscribers, enabled, action, bridge, ordered, priority, max_hz, max_age_ms, ros2, raw)
  select org, pattern, qos, retained, acl, publishers, subscribers, enabled, action, bridge, ordered, priority, max_hz, max_age_ms, ros2, raw
  from unnest(given) with ordinality g where ids[g.ordinality] is null order by g.ordinality;

  return json_build_object('org_id', org, 'saved', (
    select coalesce(json_agg(sluice.fields(stored) || jsonb_build_object('status', status, 'status_detail', status_detail) order by ordinality), '[]')
    from (
      select to_jsonb(p) as stored, p.status, p.status_detail, g.ordinality from unnest(given) with ordinality g
      join public.mqtt_topic_policy p on p.pattern = sluice.trimmed(g.pattern) and coalesce(p.bridge, '') = coalesce(sluice.trimmed(g.bridge), '')
      where p.org_id = org offset 0
    ) listed));
end
$$;

create function public.sluice_delete_policies(org uuid, ids uuid[]) returns json
language plpgsql set search_path = '' set enable_nestloop = off set jit = off as $$
declare
  doomed uuid[] := array(select distinct unnest(ids));
  deleted bigint;
begin
  perform sluice.begin_edit(org);
  delete from public.mqtt_topic_policy where org_id = org and id in (select unnest(doomed));
  get diagnostics deleted = row_count;
  if deleted < cardinality(doomed) then
    perform sluice.refuse_missing();
  end if;
  return json_build_object('org_id', org);
end
$$;

create function sluice.saved(org uuid, stored jsonb) returns json
language sql stable set search_path = '' as $$
  select json_build_object('org_id', org, 'saved',
    sluice.fields(stored) || jsonb_build_object('status', stored -> 'status', 'status_detail', stored -> 'status_detail'))
$$;

create function public.sluice_save_rewrite(org uuid, rule text) returns json
language plpgsql set search_path = '' as $$
declare
  g public.mqtt_topic_rewrite := jsonb_populate_record(null::public.mqtt_topic_rewrite, rule::jsonb);
begin
  perform sluice.begin_edit(org);
  if g.id is null then
    insert into public.mqtt_topic_rewrite (org_id, position, action, source_topic, dest_topic, re, enabled)
    values (org, g.position, g.action, g.source_topic, g.dest_topic, g.re, g.enabled) returning * into g;
  else
    update public.mqtt_topic_rewrite
    set (position, action, source_topic, dest_topic, re, enabled) = (g.position, g.action, g.source_topic, g.dest_topic, g.re, g.enabled)
    where org_id = org and id = g.id returning * into g;
  end if;
  if not found then
    perform sluice.refuse_missing();
  end if;
  return sluice.saved(org, to_jsonb(g));
end
$$;

create function public.sluice_delete_rewrite(org uuid, rule_id uuid) returns json
language plpgsql set search_path = '' as $$
begin
  perform sluice.begin_edit(org);
  delete from public.mqtt_topic_rewrite where org_id = org and id = rule_id;
  if not found then
    perform sluice.refuse_missing();
  end if;
  return json_build_object('org_id', org);
end
$$;

create function public.sluice_save_access(org uuid, lists text) returns json
language plpgsql set search_path = '' as $$
declare
  g public.mqtt_workspace_acl := jsonb_populate_record(null::public.mqtt_workspace_acl, lists::jsonb);
begin
  perform sluice.begin_edit(org);
  insert into public.mqtt_workspace_acl (org_id, publishers, subscribers) values (org, g.publishers, g.subscribers)
  on conflict (org_id) do update set (publishers, subscribers) = (g.publishers, g.subscribers) returning * into g;
  return sluice.saved(org, to_jsonb(g));
end
$$;

-- A node's heartbeat, with what changed since its last one: the fields are those of the Go type
-- supabase.Report. It is not accepted when the earlier reports that it builds on are gone.
create function public.sluice_report(org uuid, node integer, news text) returns json
language plpgsql security definer set search_path = '' set enable_nestloop = off set jit = off set plan_cache_mode = force_custom_plan as $$
declare
  report jsonb := news;
  this_run uuid := report ->> 'run';
  this_serial bigint := report ->> 'serial';
  fresh boolean := coalesce((report -> 'fresh')::boolean, false);
  stopping boolean := coalesce((report -> 'stopping')::boolean, false);
  known public.sluice_node;
  said public.sluice_node_status[];
  ids uuid[];
begin
  perform sluice.require(org, 'bridge');
  perform sluice.lock_status(org);
  select * into known from public.sluice_node where org_id = org and node_id = node;
  if known.run = this_run and known.serial >= this_serial or not fresh and (known.run = this_run and known.counted) is not true then
    return json_build_object('org_id', org, 'accepted', false);
  end if;
  insert into public.sluice_node values (org, node, clock_timestamp(), not stopping, this_run, this_serial)
  on conflict (org_id, node_id) do update set (last_seen, counted, run, serial) = (excluded.last_seen, excluded.counted, this_run, this_serial);

  ids := array(select jsonb_array_elements_text(report -> 'gone')::uuid);
  if report ? 'changed' then
    said := array(
      select distinct on (s.id, r.bridge) (org, node, s.id, r.bridge, r.rev, r.status, left(r.status_detail, 2000))::public.sluice_node_status
      from jsonb_to_recordset(report -> 'changed') r (id text, rev bigint, bridge text, status text, status_detail text)
      join sluice.subject s on s.id::text = r.id and s.rev = r.rev
      where s.org_id = org and s.enabled);
    ids := ids || array(select distinct subject_id from unnest(said));
  end if;
  if fresh then
    delete from public.sluice_node_status where org_id = org and node_id = node;
  elsif cardinality(ids) > 0 then
    delete from public.sluice_node_status where org_id = org and node_id = node and subject_id in (select unnest(ids));
  end if;
  insert into public.sluice_node_status select * from unnest(said);
  perform sluice.settle(org, case when not (fresh or stopping) then ids end);
  return json_build_object('org_id', org, 'accepted', true);
end
$$;

create function public.sluice_nodes(org uuid) returns json
language sql stable set search_path = '' as $$
  select sluice.require(org, 'admin', 'viewer', 'bridge');
  select json_build_object('org_id', org, 'nodes',
    coalesce(json_agg(json_build_object('id', node_id, 'last_seen', last_seen, 'alive', sluice.is_alive(node)) order by node_id), '[]'))
  from public.sluice_node node where org_id = org;
$$;

create function public.sluice_retire(org uuid, node integer) returns json
language plpgsql security definer set search_path = '' as $$
begin
  perform sluice.require(org, 'admin', 'bridge');
  perform sluice.lock_status(org);
  delete from public.sluice_node where org_id = org and node_id = node;
  perform sluice.settle(org, null);
  return json_build_object('org_id', org);
end
$$;
