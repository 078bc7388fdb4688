-- A policy may have a stale_after_ms, and a change of password ends the console's sessions.
-- This file can be run again, after the earlier ones of grants.

alter table public.mqtt_topic_policy add column if not exists stale_after_ms bigint;
comment on column public.mqtt_topic_policy.stale_after_ms is 'A topic that was seen and then is silent for this long is stale';

create or replace function sluice.check_stale_after() returns trigger
language plpgsql set search_path = '' as $$
begin
  perform sluice.refuse(case
    when new.stale_after_ms not between 1000 and 31536000000
      then 'stale_after_ms must be between 1000 and a year, or left out to let topics fall silent'
    when new.action = 'deny'
      then 'stale_after_ms cannot stand on a deny, which subscribes to nothing: put it on the row that forwards the topics'
  end);
  return new;
end
$$;

-- By its name it fires after check_values.
create or replace trigger check_values_stale_after before insert or update on public.mqtt_topic_policy for each row
  when (new.stale_after_ms is not null and current_setting('sluice.status_write', true) is distinct from 'on')
  execute function sluice.check_stale_after();

-- A digest of the caller's own salted hash, which tells only whether that has changed. Not every way to set a password ends Auth's sessions.
create or replace function sluice.password_stamp() returns text
language plpgsql stable security definer set search_path = '' as $$
begin
  return (select md5(encrypted_password) from auth.users where id = auth.uid());
exception when insufficient_privilege or undefined_table or undefined_column then
  return null;
end
$$;

create or replace function public.sluice_role(org uuid) returns json
language sql stable set search_path = '' as $$
  select json_build_object('org_id', org, 'role', sluice.require(org, 'admin', 'viewer', 'bridge'), 'password_stamp', sluice.password_stamp())
$$;

revoke all on function sluice.check_stale_after, sluice.password_stamp from public, anon;
grant execute on function sluice.password_stamp to authenticated, service_role;
grant insert (stale_after_ms), update (stale_after_ms) on public.mqtt_topic_policy to authenticated, service_role;

notify pgrst, 'reload schema';
