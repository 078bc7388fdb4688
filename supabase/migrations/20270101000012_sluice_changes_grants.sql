-- An admin who has a second factor has to use it, and Sluice fetches only what has changed.
-- This file can be run again, after the earlier ones of grants.

-- Whether the caller is an admin of the org who has a second factor, and has signed in without it.
create or replace function sluice.second_factor_due(org uuid) returns boolean
language plpgsql stable security definer set search_path = '' as $$
begin
  if nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'aal' = 'aal2' or to_regclass('auth.mfa_factors') is null then
    return false;
  end if;
  return exists (select from public.org_member join auth.mfa_factors factor using (user_id)
    where user_id = auth.uid() and org_id = org and role = 'admin' and factor.status::text = 'verified');
end
$$;

-- Without this privilege every admin would be locked out, so the migration stops here.
do $$
begin
  if not has_table_privilege(to_regclass('auth.mfa_factors'), 'select') then
    raise insufficient_privilege using message = format('%1$s cannot see who has a second factor: run "grant select on auth.mfa_factors to %1$I", and then this file again', current_user);
  end if;
end
$$;

-- Such an admin counts as a viewer, here for row-level security and below for the functions.
create or replace function sluice.orgs(variadic roles text[]) returns setof uuid
language sql stable security definer set search_path = '' as $$
  select org_id from public.org_member
  where user_id = auth.uid() and case when sluice.second_factor_due(org_id) then 'viewer' else role end = any (roles)
$$;

create or replace function sluice.require(org uuid, variadic roles text[]) returns text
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
  elsif sluice.second_factor_due(org) then
    if 'viewer' <> all (roles) then
      raise insufficient_privilege using message = 'this admin has a second factor, and has signed in without its code';
    end if;
    return 'viewer';
  end if;
  return held;
end
$$;

create or replace function public.sluice_role(org uuid) returns json
language sql stable set search_path = '' as $$
  select json_build_object('org_id', org, 'role', sluice.require(org, 'admin', 'viewer', 'bridge'), 'password_stamp', sluice.password_stamp(),
    'second_factor_due', sluice.second_factor_due(org))
$$;

-- Rows and statuses are dealt into 256 buckets by their ids. A caller names the digests of those that it has, and gets the
-- others, or null for one that is now empty. That keeps no state here, so it is right after a restore or a lost answer too.
create or replace function sluice.changed_policies(org uuid, known jsonb) returns json
language plpgsql stable set search_path = '' set enable_nestloop = off set jit = off as $$
begin
  return (
    with held as (
      select left(id::text, 2) as key, to_hex(bit_xor(hash_record_extended(jsonb_populate_record(p, '{"status": null, "status_detail": null}'), 0))) as digest
      from public.mqtt_topic_policy p where org_id = org group by 1
    ), changed as (
      select key, digest from held full join jsonb_each_text(known) had using (key) where digest is distinct from had.value
    ), listed as (
      select key, json_agg(sluice.fields(stored) order by id) as rows, json_agg((extract(epoch from created_at) * 1000000)::bigint order by id) as created
      from (
        select left(id::text, 2) as key, id, created_at, to_jsonb(p) as stored from public.mqtt_topic_policy p
        where org_id = org and left(id::text, 2) in (select key from changed) offset 0
      ) wanted group by key
    )
    select coalesce(json_object_agg(key, case when digest is not null then json_build_object('digest', digest, 'rows', rows, 'created', created) end), '{}')
    from changed left join listed using (key));
end
$$;

create or replace function sluice.changed_statuses(org uuid, known jsonb) returns json
language sql stable set search_path = '' set enable_nestloop = off set jit = off as $$
  select coalesce(json_object_agg(key, case when digest is not null then json_build_object('digest', digest, 'statuses', statuses) end), '{}')
  from (
    select left(id::text, 2) as key, to_hex(bit_xor(hashtextextended(id || status || status_detail, 0))) as digest,
      json_object_agg(id, json_build_array(status, status_detail)) as statuses
    from sluice.merged(org) group by 1
  ) held full join jsonb_each_text(known) had using (key) where digest is distinct from had.value
$$;

-- Being stable, it reads everything at one moment. The fields of known are those of the Go type supabase.known.
create or replace function public.sluice_changes(org uuid, known text) returns json
language plpgsql stable set search_path = '' set jit = off as $$
declare
  had jsonb := known;
  latest text;
  edited boolean;
  rewrites json;
begin
  perform sluice.require(org, 'admin', 'viewer', 'bridge');
  select revision into strict latest from public.sluice_org where org_id = org;
  edited := latest is distinct from had ->> 'revision';
  if edited then
    select coalesce(json_agg(sluice.fields(to_jsonb(r)) order by position, created_at, id), '[]') into rewrites from public.mqtt_topic_rewrite r where org_id = org;
  end if;
  return json_build_object('org_id', org, 'revision', latest,
    'policy_buckets', case when edited then sluice.changed_policies(org, had -> 'policies') end,
    'rewrites_digest', md5(rewrites::text),
    'rewrites', case when md5(rewrites::text) is distinct from had ->> 'rewrites' then rewrites end,
    'access', case when edited then coalesce((select sluice.fields(to_jsonb(a)) from public.mqtt_workspace_acl a where org_id = org), '{}') end,
    'status_buckets', case when had ? 'statuses' then sluice.changed_statuses(org, had -> 'statuses') end);
end
$$;

-- Their names were bound when they were made, but Supabase's advisor flags any function without this.
alter function sluice.trimmed set search_path = '';
alter function sluice.fields set search_path = '';

revoke all on function sluice.second_factor_due, sluice.changed_policies, sluice.changed_statuses, public.sluice_changes from public, anon;
grant execute on function sluice.second_factor_due, sluice.changed_policies, sluice.changed_statuses, public.sluice_changes to authenticated, service_role;

notify pgrst, 'reload schema';
