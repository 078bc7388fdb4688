package supabase_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

func TestOnLite(t *testing.T) {
	project := rig.StartSupabase(t)
	t.Run("contract", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) policy.Store {
			return connect(t, newMember(project, project.NewOrg(), "admin")).Store
		})
	})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *rig.Supabase, string)
	}{
		{"rewrite rules", testRewrites},
		{"workspace lists", testAccess},
		{"only admins write", testRoles},
		{"secret key", testSecretKey},
		{"console users", testUsers},
		{"wrong settings", testWrongSettings},
		{"outage", testOutage},
		{"nudges", testNudges},
		{"poll", testPoll},
		{"merged status", testMergedStatus},
		{"status and edits", testStatusAndEdits},
		{"nodes", testNodes},
		{"late reports", testLateReports},
		{"a held row", testHeldRow},
		{"the history of every edit", testHistoryOfEveryEdit},
		{"conflicts of rules and lists", testRuleAndListConflicts},
		{"a write that times out", testAWriteThatTimesOut},
		{"bridges", testBridges},
		{"only changes are fetched", testOnlyChangesAreFetched},
		// These change the schema, so they come last.
		{"a later column", testLaterColumn},
		{"missing migrations", testMissingMigrations},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, project, project.NewOrg()) })
	}
}

func testRewrites(t *testing.T, project *rig.Supabase, org string) {
	admin := connect(t, newMember(project, org, "admin"))
	save := func(rule policy.Rewrite) policy.Rewrite {
		saved, err := storetest.SaveRecord(admin.must, rule)
		rig.Must(t, err)
		return saved
	}
	last := save(policy.Rewrite{Position: 2, Action: policy.OnAll, SourceTopic: "a/#", DestTopic: "b/$1", Re: `^a/(\d+) $`, Enabled: true})
	first := save(policy.Rewrite{Position: 3, Action: policy.OnPublish, SourceTopic: "c/#", DestTopic: "d/#"})
	first.Position = 1
	first = save(first)
	if first.Rev != 2 || last.Re != `^a/(\d+) $` {
		t.Errorf("got %+v and %+v", first, last)
	}
	snapshot, err := admin.LoadWithStatus(t.Context())
	rig.Must(t, err)
	if diff := cmp.Diff([]policy.Rewrite{first, last}, snapshot.Rewrites); diff != "" {
		t.Error(diff)
	}
	last.Re = "("
	var refusal *policy.Refusal
	if err := errorOf(storetest.SaveRecord(admin.must, last)); !errors.As(err, &refusal) {
		t.Errorf("a bad re gave %v, want a refusal", err)
	}
	rig.Must(t, admin.must.Delete(policy.KindRewrite, first.ID))
	wantIs(t, admin.must.Delete(policy.KindRewrite, first.ID), policy.ErrNotFound)
	wantIs(t, errorOf(storetest.SaveRecord(admin.must, first)), policy.ErrNotFound)
}

func testAccess(t *testing.T, project *rig.Supabase, org string) {
	admin := connect(t, newMember(project, org, "admin"))
	for i, lists := range []policy.Access{{Publishers: policy.List{"alice"}, Subscribers: policy.List{}}, {}} {
		saved, err := storetest.SaveRecord(admin.must, lists)
		rig.Must(t, err)
		snapshot, err := admin.LoadWithStatus(t.Context())
		rig.Must(t, err)
		lists.Stored = saved.Stored
		if diff := cmp.Diff(lists, snapshot.Access); diff != "" || saved.Rev != int64(i+2) {
			t.Errorf("revision %d: %s", saved.Rev, diff)
		}
	}
	wantText(t, errorOf(storetest.SaveRecord(admin.must, policy.Access{Publishers: policy.List{"robot*"}})), "give whole user names")
}

func testRoles(t *testing.T, project *rig.Supabase, org string) {
	row := connect(t, newMember(project, org, "admin")).must.MustSave(policy.NewRow("a"))[0]
	for _, role := range []string{"viewer", "bridge"} {
		member := connect(t, newMember(project, org, role))
		for _, err := range []error{
			errorOf(member.must.Save(row)),
			member.must.Delete(policy.KindPolicy, row.ID),
			errorOf(storetest.SaveRecord(member.must, policy.Rewrite{Action: policy.OnAll, SourceTopic: "a", DestTopic: "b"})),
			errorOf(storetest.SaveRecord(member.must, policy.Access{})),
		} {
			wantIs(t, err, policy.ErrForbidden)
			wantText(t, err, "is "+role+", and this takes admin")
		}
		if rows := member.must.Rows(); len(rows) != 1 || rows[0].Rev != 1 {
			t.Errorf("a %s reads %+v", role, rows)
		}
	}
	wantText(t, errorOf(connect(t, newMember(project, org, "admin")).Report(t.Context(), 1, supabase.Report{Run: org, Fresh: true})), "this takes bridge")
}

func testSecretKey(t *testing.T, project *rig.Supabase, org string) {
	options := supabase.Options{URL: project.URL + "/rest/v1/", OrgID: org, Key: fixed(project.SecretKey + "\n")}
	service := connect(t, options)
	row := service.must.MustSave(policy.NewRow("a"))[0]
	newNode(t, service, 1).say(on(row, "main", policy.Active, ""))
	wantStatus(t, project, service, row.ID, "active")
	if got := service.logs.FilterMessageSnippet("secret key").Len(); got != 1 {
		t.Errorf("got %d warnings, want 1", got)
	}

	email, password := project.AddUser(org, "viewer")
	viewer, err := service.SignIn(t.Context(), email, password, "")
	rig.Must(t, err)
	wantIs(t, storetest.Store{Store: viewer, T: t}.Delete(policy.KindPolicy, row.ID), policy.ErrForbidden)
	wantIs(t, errorOf(service.UserOf(t.Context(), project.SecretKey)), supabase.ErrBadLogin)

	other := project.NewOrg()
	options.OrgID = other
	wantIs(t, connect(t, options).must.Delete(policy.KindPolicy, row.ID), policy.ErrNotFound)
	wantIs(t, errorOf(connect(t, options).must.Save(row)), policy.ErrNotFound)
	options.OrgID = uuid.NewString()
	wantText(t, errorOf(connect(t, options).Load(t.Context())), "has no org "+options.OrgID)
}

func testUsers(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	bridge.must.Rows()
	email, password := project.AddUser(org, "admin")
	token := project.AccessToken(email, password)
	signedIn, err := bridge.SignIn(t.Context(), email, password, "")
	rig.Must(t, err)
	caller, err := bridge.UserOf(t.Context(), token)
	rig.Must(t, err)
	users := []*supabase.User{signedIn, caller}
	for _, user := range users {
		if err := errorOf(storetest.Store{Store: user, T: t}.Save(policy.NewRow("a"))); err != nil || user.Email != email || user.Role != supabase.RoleAdmin {
			t.Errorf("%s is %s, and a save gave %v", user.Email, user.Role, err)
		}
	}
	wantIs(t, errorOf(bridge.SignIn(t.Context(), email, "not the password", "")), supabase.ErrBadLogin)
	wantIs(t, errorOf(bridge.SignIn(t.Context(), email, "", "")), supabase.ErrBadLogin)
	wantIs(t, errorOf(bridge.UserOf(t.Context(), token[:len(token)-8])), supabase.ErrBadLogin)
	email, password = project.AddUser(project.NewOrg(), "admin")
	wantIs(t, errorOf(bridge.SignIn(t.Context(), email, password, "")), supabase.ErrNotMember)
	wantIs(t, errorOf(bridge.UserOf(t.Context(), project.AccessToken(email, password))), supabase.ErrNotMember)

	project.Exec("update org_member set role = 'viewer' where org_id = $1", org)
	if role, err := signedIn.CurrentRole(t.Context()); role != supabase.RoleViewer {
		t.Errorf("got %q, %v, want viewer", role, err)
	}
	project.Exec("delete from org_member where org_id = $1", org)
	for _, user := range users {
		wantIs(t, errorOf(user.CurrentRole(t.Context())), supabase.ErrNotMember)
		wantIs(t, errorOf(user.Load(t.Context())), supabase.ErrNotMember)
	}
	wantText(t, errorOf(bridge.Load(t.Context())), "is not a member of this org", "add the user to org_member")
}

func testWrongSettings(t *testing.T, project *rig.Supabase, org string) {
	good := newMember(project, org, "bridge")
	for want, spoil := range map[string]func(*supabase.Options){
		"correct org_id":                 func(o *supabase.Options) { o.OrgID = project.NewOrg() },
		"check supabase.email and":       func(o *supabase.Options) { o.Password = fixed("not the password") },
		"does not accept the key":        func(o *supabase.Options) { o.Key = fixed("sb_publishable_other") },
		"the key alone may not read":     func(o *supabase.Options) { o.Email = "" },
		"copy it again":                  func(o *supabase.Options) { o.Key = fixed("sb_publishable_…") },
		"password cannot be read: where": func(o *supabase.Options) { o.Password = func() (string, error) { return "", errors.New("where") } },
	} {
		options := good
		spoil(&options)
		wantText(t, errorOf(connect(t, options).Load(t.Context())), want)
	}
}

func testOutage(t *testing.T, project *rig.Supabase, org string) {
	options := newMember(project, org, "admin")
	admin := connect(t, options)
	admin.must.MustSave(policy.NewRow("a"))
	project.Stop()
	wantText(t, errorOf(admin.Load(t.Context())), "cannot be reached")
	if err := errorOf(admin.SignIn(t.Context(), options.Email, "any password", "")); err == nil || errors.Is(err, supabase.ErrBadLogin) {
		t.Errorf("a sign-in gave %v, want an outage", err)
	}
	project.Start()
	if rows := admin.must.Rows(); len(rows) != 1 {
		t.Errorf("got %+v after the outage", rows)
	}
}

func testNudges(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	bridge.SetPace(time.Hour, time.Hour)
	latest := bridge.must.Follow()
	await := func(want string) {
		t.Helper()
		rig.Until(t, "a load gives "+want, func() bool { return latest() == want })
	}
	rig.Until(t, "it subscribes", func() bool { return len(project.Realtime.Subscribers(org)) == 1 })
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'a')", org)
	await("a")
	project.Realtime.Stop()
	project.Exec("update mqtt_topic_policy set pattern = 'missed' where org_id = $1", org)
	project.Realtime.Start()
	await("missed")
	project.Exec("delete from mqtt_topic_policy where org_id = $1", org)
	await("")
}

func testPoll(t *testing.T, project *rig.Supabase, org string) {
	project.Exec("alter publication supabase_realtime drop table sluice_org")
	bridge := connect(t, newMember(project, org, "bridge"))
	bridge.SetPace(20*time.Millisecond, time.Hour)
	latest := bridge.must.Follow()
	rig.Until(t, "the warning", func() bool { return bridge.logs.Len() == 1 && latest() == "" })
	wantText(t, errors.New(bridge.logs.All()[0].ContextMap()["error"].(string)), "Realtime is on for the table sluice_org")
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'a')", org)
	rig.Until(t, "the poll finds the row", func() bool { return latest() == "a" })
	project.Exec("alter publication supabase_realtime add table sluice_org")
	rig.Until(t, "Realtime is back", func() bool { return bridge.logs.FilterMessageSnippet("is back").Len() == 1 })
	if got := bridge.logs.Len(); got != 2 {
		t.Errorf("got %v, want one line for each change", bridge.logs.All())
	}
}

func testLaterColumn(t *testing.T, project *rig.Supabase, org string) {
	project.Exec("alter table mqtt_topic_policy add column colour text")
	project.Exec("insert into mqtt_topic_policy (org_id, pattern, colour) values ($1, 'a', null), ($1, 'b', 'red')", org)
	rows := connect(t, newMember(project, org, "bridge")).must.Rows()
	rig.Must(t, rows[0].Check())
	wantText(t, rows[1].Check(), `unknown field "colour"`)

	admin := connect(t, newMember(project, org, "admin")).must
	wantText(t, errorOf(admin.Write(storetest.Patching(&rows[1], `{"qos": 1}`))), `unknown field "colour"`)
	rig.Must(t, errorOf(admin.Write(storetest.Patching(&rows[1], `{"enabled": false}`))))
	if got := project.Text("select colour from mqtt_topic_policy where id = $1 and not enabled", rows[1].ID); got != "red" {
		t.Errorf("switching the row off left the colour %q", got)
	}
}

func testMissingMigrations(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	project.Exec("revoke execute on function sluice_changes from authenticated")
	wantText(t, errorOf(bridge.Load(t.Context())), "a grant is missing")
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'unmigrated')", org)
	project.Exec("drop function sluice_changes")
	if rows := bridge.must.Rows(); len(rows) != 1 || rows[0].Pattern != "unmigrated" {
		t.Errorf("with only the first release's functions, the rows are %+v", rows)
	}
	project.Exec("drop function sluice_snapshot")
	wantText(t, errorOf(bridge.Load(t.Context())), "lacks Sluice's migrations", "supabase db push")
}

func TestTokensStayFresh(t *testing.T) {
	project := rig.StartSupabase(t, "jwt_expiry = 4")
	org := project.NewOrg()
	bridge := connect(t, newMember(project, org, "bridge"))
	email, password := project.AddUser(org, "viewer")
	user, err := bridge.SignIn(t.Context(), email, password, "")
	rig.Must(t, err)
	caller, err := bridge.UserOf(t.Context(), project.AccessToken(email, password))
	rig.Must(t, err)
	bridge.SetPace(time.Hour, time.Second)
	bridge.must.Follow()
	rig.Until(t, "it subscribes", func() bool { return len(project.Realtime.Subscribers(org)) == 1 })
	first := project.Realtime.Subscribers(org)

	rig.Until(t, "the caller's token expires", func() bool { return errors.Is(errorOf(caller.Load(t.Context())), supabase.ErrBadLogin) })
	rig.Until(t, "Realtime has a new token", func() bool {
		now := project.Realtime.Subscribers(org)
		return len(now) == 1 && !slices.Equal(now, first)
	})
	bridge.must.Rows()
	rig.Must(t, errorOf(user.Load(t.Context())))
	if got := project.Text("select count(*)::text from auth.sessions s join org_member using (user_id) where role = 'bridge'"); got != "2" {
		t.Errorf("the bridge's user has %s sessions, want that of the sign-up and one that is refreshed", got)
	}
}
