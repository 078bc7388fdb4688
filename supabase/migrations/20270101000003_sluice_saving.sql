-- What happens when a row is saved, whoever saves it. The checks and their messages
-- are those of the Go package policy, and tests hold the two together.

create function sluice.refuse(reason text) returns void
language plpgsql set search_path = '' as $$
begin
  if reason is not null then
    raise invalid_parameter_value using message = reason;
  end if;
end
$$;

-- Strips what Go's strings.TrimSpace strips. It has no settings of its own, so that it is inlined.
create function sluice.trimmed(value text) returns text
language sql immutable
return btrim(value, U&' \0009\000A\000B\000C\000D\0085\00A0\1680\2000\2001\2002\2003\2004\2005\2006\2007\2008\2009\200A\2028\2029\202F\205F\3000');

-- Returns one of the allowed words. Null stands for the first.
create function sluice.choice(field text, value text, variadic allowed text[]) returns text
language plpgsql set search_path = '' as $$
begin
  value := coalesce(lower(sluice.trimmed(value)), allowed[1]);
  if value <> all (allowed) then
    perform sluice.refuse(format('%s cannot be %s: use one of %s', field, to_json(value), array_to_string(allowed, ', ')));
  end if;
  return value;
end
$$;

create function sluice.user_list(field text, names text[]) returns text[]
language plpgsql strict set search_path = '' as $$
begin
  if cardinality(names) > 10000 then
    perform sluice.refuse(field || ' has more than 10000 names');
  end if;
  names := array(select coalesce(sluice.trimmed(name), '') from unnest(names) name);
  perform sluice.refuse(format('%s cannot hold %s: give whole user names, or "*" for anyone', field, to_json(name)))
    from unnest(names) name where name = '' or name <> '*' and strpos(name, '*') > 0;
  return names;
end
$$;

create function sluice.text_problem(value text, max_bytes integer) returns text
language plpgsql immutable set search_path = '' as $$
begin
  return case
    when coalesce(value, '') = '' then 'is required'
    when octet_length(value) > max_bytes then format('is longer than %s bytes', max_bytes)
    when strpos(value, U&'\FFFD') > 0 then 'is not valid UTF-8: save the text as UTF-8'
    when value ~ '[\u0001-\u001F\u007F-\u009F\uFDD0-\uFDEF\uFFFE\uFFFF'
      '\U0001FFFE\U0001FFFF\U0002FFFE\U0002FFFF\U0003FFFE\U0003FFFF\U0004FFFE\U0004FFFF'
      '\U0005FFFE\U0005FFFF\U0006FFFE\U0006FFFF\U0007FFFE\U0007FFFF\U0008FFFE\U0008FFFF'
      '\U0009FFFE\U0009FFFF\U000AFFFE\U000AFFFF\U000BFFFE\U000BFFFF\U000CFFFE\U000CFFFF'
      '\U000DFFFE\U000DFFFF\U000EFFFE\U000EFFFF\U000FFFFE\U000FFFFF\U0010FFFE\U0010FFFF]'
      then 'must not hold control characters'
  end;
end
$$;

-- Says what is wrong with an MQTT filter, to follow the field's name, or returns null.
create function sluice.filter_problem(value text) returns text
language plpgsql immutable set search_path = '' as $$
declare
  problem text := sluice.text_problem(value, 1024);
  levels text[] := string_to_array(value, '/');
begin
  if problem is not null then
    return problem;
  elsif starts_with(value, '$share/') or starts_with(value, '$queue/') then
    return 'must not start with $share/ or $queue/: Sluice shares the subscription itself, so give only the filter';
  elsif cardinality(levels) > 128 then
    return 'has more than 128 levels';
  end if;
  for i in 1 .. cardinality(levels) loop
    if strpos(levels[i], '#') > 0 and (levels[i] <> '#' or i < cardinality(levels)) then
      return 'may have # only as its whole last level, as in robots/#';
    elsif strpos(levels[i], '+') > 0 and levels[i] <> '+' then
      return 'may have + only as a whole level, as in robots/+/state';
    end if;
  end loop;
  return null;
end
$$;

create function sluice.refuse_duplicate(pattern text, bridge text) returns void
language plpgsql set search_path = '' as $$
begin
  raise unique_violation using message = format('a policy for %s already exists: edit that one', concat_ws(' on ', pattern, bridge));
end
$$;

-- It runs as the caller, so that a duplicate in someone else's org is not given away.
create function sluice.check_policy() returns trigger
language plpgsql set search_path = '' set enable_seqscan = off as $$
begin
  new.pattern := sluice.trimmed(new.pattern);
  new.bridge := nullif(sluice.trimmed(new.bridge), '');
  new.ros2 := nullif(nullif(new.ros2, 'null'), '[]');
  new.enabled := coalesce(new.enabled, true);
  new.ordered := coalesce(new.ordered, true);
  new.raw := coalesce(new.raw, true);
  new.qos := sluice.choice('qos', new.qos, '0/1', '0', '1', '0/1/2');
  new.retained := sluice.choice('retained', new.retained, 'pass', 'cache', 'drop');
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

-- Only a node can judge re and the substitutions: a fault there shows as the rule's status.
create function sluice.check_rewrite() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.source_topic := sluice.trimmed(new.source_topic);
  new.dest_topic := sluice.trimmed(new.dest_topic);
  new.re := nullif(new.re, '');
  new.position := coalesce(new.position, 0);
  new.enabled := coalesce(new.enabled, true);
  new.action := sluice.choice('action', new.action, 'publish', 'subscribe', 'all');
  perform sluice.refuse(coalesce(
    'source_topic ' || sluice.filter_problem(new.source_topic),
    case when strpos(new.dest_topic, '+') > 0 then 'dest_topic must not hold +: write $1 for what the first wildcard matched' end,
    'dest_topic ' || sluice.text_problem(new.dest_topic, 65535),
    case when strpos(new.dest_topic, '#') > 0 and right(new.source_topic, 1) <> '#'
      then 'dest_topic has a # but source_topic does not: end source_topic with #, or remove it' end));
  return new;
end
$$;

create function sluice.check_access() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.publishers := sluice.user_list('publishers', new.publishers);
  new.subscribers := sluice.user_list('subscribers', new.subscribers);
  return new;
end
$$;

-- Sets what the server sets, so that not even the table editor can paint a row green.
create function sluice.stamp() returns trigger
language plpgsql set search_path = '' as $$
begin
  if (new.id, new.org_id) <> (old.id, old.org_id) then
    perform sluice.refuse('id and org_id cannot change: add a new row and delete this one');
  end if;
  new.rev := coalesce(old.rev, 0) + 1;
  if tg_table_name <> 'mqtt_workspace_acl' then
    if not new.enabled then
      new.status := coalesce(old.status, 'pending');
      new.status_detail := coalesce(old.status_detail, '');
      return new;
    end if;
  end if;
  new.status := 'pending';
  new.status_detail := sluice.unheard(sluice.live_nodes(new.org_id));
  return new;
end
$$;

-- Gives each org that a statement touched a new revision, and creates those that are new.
create function sluice.revise() returns trigger
language plpgsql security definer set search_path = '' as $$
begin
  if tg_op = 'TRUNCATE' then
    update public.sluice_org set revision = default where true;
  else
    insert into public.sluice_org (org_id) select distinct org_id from touched order by 1
      on conflict (org_id) do update set revision = default;
  end if;
  return null;
end
$$;

create function sluice.add_workspace_lists() returns trigger
language plpgsql security definer set search_path = '' as $$
begin
  insert into public.mqtt_workspace_acl (org_id) values (new.org_id) on conflict do nothing;
  return null;
end
$$;

create function sluice.limit_rows() returns trigger
language plpgsql set search_path = '' as $$
declare
  org uuid;
  held bigint;
begin
  for org in select distinct org_id from touched loop
    execute format('select count(*) from public.%I where org_id = $1', tg_table_name) into held using org;
    if held > tg_argv[0]::bigint then
      perform sluice.refuse(format('an org is limited to %s rows of %s: use wildcards to merge some', tg_argv[0], tg_table_name));
    end if;
  end loop;
  return null;
end
$$;

do $$
declare
  name text;
  checker text;
  saving constant text := $when$when (current_setting('sluice.status_write', true) is distinct from 'on')$when$;
begin
  for name, checker in values
    ('mqtt_topic_policy', 'check_policy'), ('mqtt_topic_rewrite', 'check_rewrite'), ('mqtt_workspace_acl', 'check_access')
  loop
    -- Triggers fire in the order of their names.
    execute format('create trigger check_values before insert or update on public.%I for each row %s execute function sluice.%I()', name, saving, checker);
    execute format('create trigger stamp before insert or update on public.%I for each row %s execute function sluice.stamp()', name, saving);
    execute format('create trigger revise_on_truncate after truncate on public.%I execute function sluice.revise()', name);
  end loop;
  foreach name in array array['mqtt_topic_policy', 'mqtt_topic_rewrite', 'mqtt_workspace_acl', 'org_member'] loop
    execute format('create trigger revise_on_insert after insert on public.%I referencing new table as touched execute function sluice.revise()', name);
    execute format('create trigger revise_on_update after update on public.%I referencing new table as touched %s execute function sluice.revise()', name, saving);
    execute format('create trigger revise_on_delete after delete on public.%I referencing old table as touched execute function sluice.revise()', name);
  end loop;
end
$$;

create trigger add_workspace_lists after insert on public.sluice_org
  for each row execute function sluice.add_workspace_lists();
create trigger limit_rows after insert on public.mqtt_topic_policy
  referencing new table as touched execute function sluice.limit_rows(200000);
create trigger limit_rows after insert on public.mqtt_topic_rewrite
  referencing new table as touched execute function sluice.limit_rows(10000);
