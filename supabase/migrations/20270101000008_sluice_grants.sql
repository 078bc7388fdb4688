-- Every privilege is taken away and then given by name, because projects differ in
-- what they grant by default. This file replaces the earlier one of its name, and can
-- be run again to put them right.

revoke all on
  public.org_member, public.mqtt_topic_policy, public.mqtt_topic_rewrite, public.mqtt_workspace_acl, public.mqtt_policy_history,
  public.sluice_org, public.sluice_node, public.sluice_node_status, public.sluice_status, sluice.subject, sluice.unsettled_org
from public, anon, authenticated, service_role;

grant select on
  public.org_member, public.mqtt_topic_policy, public.mqtt_topic_rewrite, public.mqtt_workspace_acl, public.mqtt_policy_history,
  public.sluice_org, public.sluice_node, public.sluice_node_status, public.sluice_status, sluice.subject
to authenticated, service_role;

grant insert, update, delete on public.org_member to service_role;

grant
  insert (org_id, pattern, qos, retained, acl, publishers, subscribers, enabled, action, bridge, ordered, priority, max_hz, max_age_ms, ros2, raw),
  update (org_id, pattern, qos, retained, acl, publishers, subscribers, enabled, action, bridge, ordered, priority, max_hz, max_age_ms, ros2, raw),
  delete
on public.mqtt_topic_policy to authenticated, service_role;

grant
  insert (org_id, position, action, source_topic, dest_topic, re, enabled),
  update (org_id, position, action, source_topic, dest_topic, re, enabled),
  delete
on public.mqtt_topic_rewrite to authenticated, service_role;

grant insert (org_id, publishers, subscribers), update (org_id, publishers, subscribers)
on public.mqtt_workspace_acl to authenticated, service_role;

revoke all on schema sluice from public, anon;
revoke all on all functions in schema sluice from public, anon;
grant usage on schema sluice to authenticated, service_role;
grant execute on all functions in schema sluice to authenticated, service_role;
revoke all on function sluice.lock_status, sluice.settle, sluice.sweep, sluice.revise, sluice.add_workspace_lists, sluice.write_history, sluice.trim_history
from authenticated, service_role;

revoke all on function
  public.sluice_role, public.sluice_snapshot, public.sluice_save_policies, public.sluice_delete_policies, public.sluice_save_rewrite,
  public.sluice_delete_rewrite, public.sluice_save_access, public.sluice_report, public.sluice_nodes, public.sluice_retire,
  public.sluice_write, public.sluice_history, public.sluice_bridges, public.sluice_report_bridges
from public, anon;

grant execute on function
  public.sluice_role, public.sluice_snapshot, public.sluice_save_policies, public.sluice_delete_policies, public.sluice_save_rewrite,
  public.sluice_delete_rewrite, public.sluice_save_access, public.sluice_report, public.sluice_nodes, public.sluice_retire,
  public.sluice_write, public.sluice_history, public.sluice_bridges, public.sluice_report_bridges
to authenticated, service_role;

notify pgrst, 'reload schema';
