package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestPoliciesComeFromSupabaseAndTheirStatusGoesBack(t *testing.T) {
	t.Parallel()
	project := rig.StartSupabase(t)
	org := project.NewOrg()
	email, password := project.AddUser(org, "bridge")
	s := rig.NewStack(t, options{
		Top:      fmt.Sprintf("org_id = %q", org),
		Sections: fmt.Sprintf("[supabase]\nurl = %q\nkey = %q\nemail = %q\npassword = %q\n[log]\nlevel = \"debug\"", project.URL, project.PublishableKey, email, password),
	}, "the/file/is/unused")
	s.Start()
	samples, device := listen(s), s.Device()
	awaitColumns := func(table, where, want string) {
		t.Helper()
		rig.Until(t, fmt.Sprintf("%s says %q", where, want), func() bool {
			return strings.HasPrefix(project.Text("select status || ' ' || coalesce(status_detail, '') from "+table+" where "+where), want)
		})
	}

	project.Exec(`insert into mqtt_topic_policy (org_id, pattern) values ($1, 'n/#')`, org)
	project.Exec(`insert into mqtt_topic_policy (org_id, pattern, acl, publishers) values ($1, 'n/guarded', 'override', '{alice}')`, org)
	project.Exec(`insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values ($1, 'n/old', 'n/new')`, org)
	awaitColumns("mqtt_topic_policy", "pattern = 'n/#'", "active")
	awaitColumns("mqtt_topic_policy", "pattern = 'n/guarded'", "error the publishers list cannot be enforced")
	awaitColumns("mqtt_topic_rewrite", "true", "active")
	device.Send("n/guarded", "x")
	device.Send("n/old", "0")
	equal(t, "the samples", samples.Lines(1), []string{"n/new 0"})

	project.Exec(`update mqtt_topic_rewrite set dest_topic = 'n/$1'`)
	awaitColumns("mqtt_topic_rewrite", "true", "error dest_topic uses $1")
	device.Send("n/old", "as it is")
	equal(t, "the sample under a rule in error", samples.Lines(2)[1], "n/old as it is")
	project.Exec(`update mqtt_topic_rewrite set dest_topic = 'n/new'`)
	awaitColumns("mqtt_topic_rewrite", "true", "active")

	// Lists that cannot be enforced do not stop the fleet.
	project.Exec(`update mqtt_workspace_acl set publishers = '{alice}'`)
	awaitColumns("mqtt_workspace_acl", "true", "error")
	s.AwaitStatus("n/#", policy.Active, "")

	project.Exec("update mqtt_workspace_acl set publishers = null")
	adminEmail, adminPassword := project.AddUser(org, "admin")
	asAdmin := func(args ...string) rig.Result {
		return s.Run(append(append([]string{"policy"}, args...), "--email", adminEmail, "--password-file", rig.Write(t, s.Folder, "admin", adminPassword+"\n"))...)
	}
	good, bad := rig.Write(t, s.Folder, "good.json", `[{"pattern": "more/#"}]`), rig.Write(t, s.Folder, "bad.json", `[{"pattern": "x", "bridge": "nowhere"}]`)
	contains(t, "a write by the bridge's user", s.Run("policy", "apply", good).Stderr, "sign in as an admin")
	contains(t, "a dry run", asAdmin("apply", good, "--dry-run").Stdout, "added")
	equal(t, "the rows after it", project.Text("select count(*)::text from mqtt_topic_policy"), "2")
	result := asAdmin("apply", good, "--wait")
	equal(t, "apply --wait", [2]any{result.Code, strings.Fields(result.Stdout)[:3]}, [2]any{0, []string{"added", "more/#", "active"}})
	contains(t, "a row that would fail", asAdmin("apply", bad).Stderr, "there is no bridge named")
	result = asAdmin("apply", bad, "--force", "--wait")
	contains(t, "apply --wait of a row that fails", result.Stdout, "there is no bridge named")
	equal(t, "its exit code", result.Code, 1)
	equal(t, "delete", asAdmin("delete", "more/#").Code, 0)
	contains(t, "the history", s.Run("policy", "history", "--limit", "1").Stdout, "by "+adminEmail+"\n  deleted  more/#")
	if list := s.Run("policy", "list").Stdout; strings.Contains(list, "more/#") || !strings.Contains(list, "n/guarded") {
		t.Errorf("the list after a delete:\n%s", list)
	}

	project.Stop()
	s.AwaitHealth(report.Store, "cannot be reached")
	device.Send("n/old", "1")
	logged := s.Output()
	s.Stop()
	s.Start()
	device.Send("n/old", "2")
	equal(t, "repeats while Supabase is down", numbered(t, samples, "n/new", 3), 0)
	project.Start()
	s.AwaitHealth(report.Store, "")
	awaitColumns("mqtt_topic_policy", "pattern = 'n/#'", "active")
	s.Stop()
	awaitColumns("mqtt_topic_policy", "pattern = 'n/#'", "pending")
	for _, secret := range []string{password, project.PublishableKey, rig.Token} {
		if strings.Contains(logged+s.Output(), secret) {
			t.Errorf("the log holds the secret %q", secret)
		}
	}
}

func TestRedisNeverTouchesForwarding(t *testing.T) {
	t.Parallel()
	redis := rig.StartRedis(t)
	s := rig.StartStack(t, options{Sections: fmt.Sprintf("[redis]\nurl = %q", redis.URL)}, "n")
	samples, device := listen(s), s.Device()
	redis.Freeze()
	device.Count("n", 1, 0, 2000)
	numbered(t, samples, "n", 2000)
	s.AwaitHealth(report.Redis, "Redis")
	redis.Kill()
	device.Count("n", 1, 2000, 4000)
	equal(t, "repeats", numbered(t, samples, "n", 4000), 0)
	redis.Start()
	s.AwaitHealth(report.Redis, "")

	console := rig.NewSluice(t, "[redis]\nurl = %q\n[policies]\nfile = %q", redis.URL, s.Folder+"/policies.json")
	console.Start("console")
	console.AwaitRow("n", "shows the node's counters", func(row rig.Row) bool { return row.Status == policy.Active && row.Counters.Forwarded == 4000 })
	equal(t, "its explanation", rig.Get[report.Explanation](console, "/explain?topic=n").Key, "n")
	redis.Freeze()
	equal(t, "the exit code while Redis is frozen", s.Stop(), 0)
}
