-- A policy's retained may be last.

comment on column public.mqtt_topic_policy.retained is 'pass, cache, last or drop';

-- It runs as the caller, so that a duplicate in someone else's org is not given away.
create or replace function sluice.check_policy() returns trigger
language plpgsql set search_path = '' set enable_seqscan = off as $$
begin
  new.pattern := sluice.trimmed(new.pattern);
  new.bridge := nullif(sluice.trimmed(new.bridge), '');
  new.ros2 := nullif(nullif(new.ros2, 'null'), '[]');
  new.enabled := coalesce(new.enabled, true);
  new.ordered := coalesce(new.ordered, true);
  new.raw := coalesce(new.raw, true);
  new.qos := sluice.choice('qos', new.qos, '0/1', '0', '1', '0/1/2');
  new.retained := sluice.choice('retained', new.retained, 'pass', 'cache', 'last', 'drop');
  new.acl := sluice.choice('acl', new.acl, 'inherit', 'override');
  new.action := sluice.choice('action', new.action, 'forward', 'deny');
  new.priority := sluice.choice('priority', new.priority, 'normal', 'high');
  new.publishers := sluice.user_list('publishers', new.publishers);
  new.subscribers := sluice.user_list('subscribers', new.subscribers);
  perform sluice.refuse(coalesce('pattern ' || sluice.filter_problem(new.pattern), case
    when new.max_hz not between 0.00001 and 1000000 then 'max_hz must be between 0.00001 and 1000000, or left out for no cap'
    when new.max_age_ms not between 1 and 31536000000 then 'max_age_ms must be between 1 and a year, or left out for no limit'
    when new.acl = 'inherit' and (new.publishers is not null or new.subscribers is not null)
      then 'publishers and subscribers count only when acl is "override": set that, or remove the lists'
    when jsonb_typeof(new.ros2) <> 'array' then 'ros2 must be a list of outputs'
    when not new.raw and new.ros2 is null
      then 'raw is false and there is no ros2 output, so nothing would be published: add an output or set raw to true'
    when length(new.bridge) > 128 then 'bridge is longer than 128 characters: give the name from the configuration'
  end));
  -- The unique constraint is what holds; this only words its refusal. An upsert must get through to it.
  perform from public.mqtt_topic_policy twin
    where twin.org_id = new.org_id and twin.pattern = new.pattern and twin.bridge is not distinct from new.bridge and twin.id <> new.id;
  if found then
    if current_query() !~* '\mon\s+conflict\M' then
      perform sluice.refuse_duplicate(new.pattern, new.bridge);
    end if;
  end if;
  return new;
end
$$;
