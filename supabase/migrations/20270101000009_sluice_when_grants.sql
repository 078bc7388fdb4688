-- A policy may have a when. This file can be run again, after the earlier one of grants.

alter table public.mqtt_topic_policy add column if not exists "when" jsonb;
comment on column public.mqtt_topic_policy."when" is 'Values that a payload must have to be forwarded, such as {"mode": "auto"}';

-- Nulls inside ros2 and when are the user's, and stay.
create or replace function sluice.fields(stored jsonb) returns jsonb
language sql immutable
return jsonb_strip_nulls(stored - '{org_id,status,status_detail,created_at,ros2,when}'::text[])
  || case when stored -> 'ros2' <> 'null' then jsonb_set('{}', '{ros2}', stored -> 'ros2') else '{}' end
  || case when stored -> 'when' <> 'null' then jsonb_set('{}', '{when}', stored -> 'when') else '{}' end;

-- Only a node can judge the paths and values: a fault there shows as the row's status.
create or replace function sluice.check_when() returns trigger
language plpgsql set search_path = '' as $$
begin
  new."when" := nullif(nullif(new."when", 'null'), '{}');
  perform sluice.refuse(case
    when jsonb_typeof(new."when") <> 'object' then 'when must be an object of paths and values, such as {"mode": "auto"}'
    when new."when" is not null and new.action = 'deny'
      then 'when cannot stand on a deny, which closes its topics whatever they carry: put it on the row that forwards them'
  end);
  return new;
end
$$;

-- By its name it fires after check_values.
create or replace trigger check_when before insert or update on public.mqtt_topic_policy for each row
  when (new."when" is not null and current_setting('sluice.status_write', true) is distinct from 'on')
  execute function sluice.check_when();

revoke all on function sluice.check_when from public, anon;
grant insert ("when"), update ("when") on public.mqtt_topic_policy to authenticated, service_role;

notify pgrst, 'reload schema';
