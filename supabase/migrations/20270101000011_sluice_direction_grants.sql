-- A policy may have a direction and a reply. This file can be run again, after the earlier ones of grants.

alter table public.mqtt_topic_policy add column if not exists direction text, add column if not exists reply jsonb;
comment on column public.mqtt_topic_policy.direction is 'out sends from the mesh to the broker, and both does that too. Null is in';
comment on column public.mqtt_topic_policy.reply is 'Where a call finds its answer, such as {"topic": "stat/$1/RESULT"}';

-- The default is stored as null, so that a node which knows no direction still reads the row.
create or replace function sluice.check_direction() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.direction := nullif(nullif(lower(sluice.trimmed(new.direction)), 'in'), '');
  new.reply := nullif(new.reply, 'null');
  perform sluice.refuse(case
    when new.direction not in ('out', 'both') then format('direction cannot be "%s": use one of in, out, both', new.direction)
    when jsonb_typeof(new.reply) <> 'object' then 'reply must be an object, such as {"topic": "stat/$1/RESULT"}'
    when new.reply is not null and (new.direction is null or new.action = 'deny')
      then 'reply is for a row that sends commands: set direction to "out", or remove it'
  end);
  return new;
end
$$;

-- By its name it fires after check_values.
create or replace trigger check_values_direction before insert or update on public.mqtt_topic_policy for each row
  when ((new.direction is not null or new.reply is not null) and current_setting('sluice.status_write', true) is distinct from 'on')
  execute function sluice.check_direction();

revoke all on function sluice.check_direction from public, anon;
grant insert (direction, reply), update (direction, reply) on public.mqtt_topic_policy to authenticated, service_role;

notify pgrst, 'reload schema';
