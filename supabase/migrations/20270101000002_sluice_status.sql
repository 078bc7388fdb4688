-- How the nodes' reports become one status for each row.
--
-- Functions that join whole orgs turn nested loops off: right after a bulk save the
-- planner still takes the tables for empty, and would choose a quadratic plan.

create function sluice.is_alive(node public.sluice_node) returns boolean
language sql stable set search_path = '' as $$
  select node.counted and node.last_seen > now() - interval '20 seconds'
$$;

create function sluice.live_nodes(org uuid) returns integer[]
language sql stable set search_path = '' as $$
  select array(select node_id from public.sluice_node node where org_id = org and sluice.is_alive(node) order by node_id)
$$;

-- The detail of a pending row that no node has spoken of.
create function sluice.unheard(live integer[]) returns text
language sql immutable set search_path = '' as $$
  select case when cardinality(live) = 0 then 'no node is alive: start Sluice with this org_id, or see its log for why it cannot report' else '' end
$$;

create view sluice.subject with (security_invoker) as
  select org_id, 'policy' as kind, id, pattern as name, rev, enabled, status, status_detail from public.mqtt_topic_policy
  union all
  select org_id, 'rewrite', id, source_topic, rev, enabled, status, status_detail from public.mqtt_topic_rewrite
  union all
  select org_id, 'access', id, '', rev, true, status, status_detail from public.mqtt_workspace_acl;

-- The status as of now of the subjects with those ids, or of all. It is the worst among
-- live nodes, ranked as policy.Worse ranks them. A live node that has not reported this
-- revision counts as pending.
create function sluice.merged(org uuid, ids uuid[] default null)
returns table (kind text, id uuid, name text, rev bigint, status text, status_detail text, outdated boolean)
language plpgsql stable set search_path = '' set enable_nestloop = off set jit = off set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_column
declare
  live integer[] := sluice.live_nodes(org);
  unheard text := sluice.unheard(live);
begin
  return query
  with subject as (
    select * from sluice.subject where org_id = org and (ids is null or id in (select unnest(ids)))
  ), report as (
    select r.*, case
        when s.kind = 'policy' and r.bridge = '' then 1
        when r.status = 'error' then 5
        when r.status = 'pending' then 4
        when r.status_detail <> '' then 3
        else 2 end as rank
    from public.sluice_node_status r join subject s on s.id = r.subject_id and s.rev = r.rev
    where r.org_id = org and r.node_id = any (live)
  ), worst as (
    select distinct on (subject_id) report.*,
      array_agg(node_id) over peers as heard,
      min(nullif(bridge, '')) over peers <> max(bridge) over peers as several_bridges,
      min(rank) over peers = max(rank) over peers and min(status_detail) over peers = max(status_detail) over peers as unanimous
    from report window peers as (partition by subject_id)
    order by subject_id, rank desc, status_detail = '', node_id, bridge
  ), placed as (
    select worst.*, rank < 4 and not heard @> live as awaited,
      case when unanimous and heard @> live then '' else concat_ws(', ',
        case when cardinality(live) > 1 then 'node ' || node_id end,
        case when several_bridges then 'bridge ' || bridge end) end as place
    from worst
  ), shown as (
    select s.kind, s.id, s.name, s.rev, s.status as old_status, s.status_detail as old_detail,
      case when not s.enabled then s.status when w.status is null or w.awaited then 'pending' else w.status end as status,
      case
        when not s.enabled then s.status_detail
        when w.status is null then unheard
        when w.awaited then 'waiting for node ' || (select min(node) from unnest(live) node where node <> all (w.heard))
        when w.place = '' then w.status_detail
        when w.status_detail <> '' then w.place || ': ' || w.status_detail
        when w.status = 'pending' then 'waiting for ' || w.place
        else '' end as status_detail
    from subject s left join placed w on w.subject_id = s.id
  )
  select kind, id, name, rev, status, status_detail, (status, status_detail) <> (old_status, old_detail) from shown;
end
$$;

create view public.sluice_status with (security_invoker) as
  select org.org_id, kind, id, name, rev, status, status_detail from public.sluice_org org, sluice.merged(org.org_id);
comment on view public.sluice_status is 'The status of every row as of this moment, even if no sweep has run.';

-- One writer of status at a time in an org. Edits do not take this lock.
create function sluice.lock_status(org uuid) returns void
language sql set search_path = '' as $$
  select pg_advisory_xact_lock(hashtext('sluice status'), hashtext(org::text))
$$;

-- Drops the reports of nodes that have gone silent, and brings the status columns up to
-- date: those of the ids, or all. The caller holds lock_status. Rows that an edit holds
-- are left for the next time, so that a report neither waits for an edit nor deadlocks with it.
create function sluice.settle(org uuid, ids uuid[]) returns void
language plpgsql set search_path = '' set enable_nestloop = off set jit = off as $$
declare
  target record;
  written bigint;
begin
  update public.sluice_node node set counted = false where org_id = org and counted and not sluice.is_alive(node);
  if found then ids := null; end if;
  delete from sluice.unsettled_org where org_id = org;
  if found then ids := null; end if;
  if ids is null then
    delete from public.sluice_node_status where org_id = org and node_id not in (select unnest(sluice.live_nodes(org)));
  elsif cardinality(ids) = 0 then
    return;
  end if;

  perform set_config('sluice.status_write', 'on', true);
  for target in
    select case kind when 'policy' then 'mqtt_topic_policy' when 'rewrite' then 'mqtt_topic_rewrite' else 'mqtt_workspace_acl' end as name,
      array_agg(id) as ids, array_agg(rev) as revs, array_agg(status) as statuses, array_agg(status_detail) as details
    from sluice.merged(org, ids) where outdated group by kind
  loop
    execute format($update$
      with free as materialized (
        select shown.* from unnest($2, $3, $4, $5) shown (id, rev, status, detail)
        join public.%1$I stored on stored.id = shown.id and stored.rev = shown.rev
        where stored.org_id = $1 for no key update of stored skip locked
      )
      update public.%1$I stored set status = free.status, status_detail = free.detail
      from free where stored.org_id = $1 and stored.id = free.id$update$, target.name)
      using org, target.ids, target.revs, target.statuses, target.details;
    get diagnostics written = row_count;
    if written < cardinality(target.ids) then
      insert into sluice.unsettled_org values (org) on conflict do nothing;
    end if;
  end loop;
  perform set_config('sluice.status_write', '', true);
end
$$;

-- Any live node's heartbeat sweeps its org. This does it for orgs that have none left.
create function sluice.sweep() returns void
language plpgsql set search_path = '' as $$
declare
  org uuid;
begin
  for org in
    select org_id from public.sluice_node node where counted and not sluice.is_alive(node)
    union select org_id from sluice.unsettled_org order by 1
  loop
    perform sluice.lock_status(org);
    perform sluice.settle(org, '{}');
  end loop;
end
$$;

do $$
begin
  create extension if not exists pg_cron;
  begin
    perform cron.schedule('sluice-sweep', '10 seconds', 'select sluice.sweep()');
  exception when invalid_parameter_value then -- pg_cron before 1.5 knows only minutes
    perform cron.schedule('sluice-sweep', '* * * * *', 'select sluice.sweep()');
  end;
  perform cron.schedule('sluice-sweep-history', '17 * * * *',
    $job$delete from cron.job_run_details where command = 'select sluice.sweep()' and end_time < now() - interval '1 hour'$job$);
exception when others then
  raise warning 'pg_cron cannot be used (%), so when the last node dies without notice the status columns keep their values: read the view sluice_status, or schedule "select sluice.sweep()"', sqlerrm;
end
$$;
