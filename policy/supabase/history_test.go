package supabase_test

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

var someRule = policy.Rewrite{Action: policy.OnPublish, SourceTopic: "a", DestTopic: "b", Enabled: true}

func testHistoryOfEveryEdit(t *testing.T, project *rig.Supabase, org string) {
	options := newMember(project, org, "admin")
	admin := connect(t, options).must
	row := admin.MustSave(policy.NewRow("a"))[0]
	newNode(t, connect(t, newMember(project, org, "bridge")), 1).say(on(row, "main", policy.Active, ""))
	project.Exec(strings.ReplaceAll(`update mqtt_topic_policy set qos = '0' where org_id = ORG;
		update mqtt_topic_policy set qos = '1' where org_id = ORG;
		insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values (ORG, 'a', 'b');
		update mqtt_workspace_acl set publishers = '{al}' where org_id = ORG`, "ORG", "'"+org+"'"))
	viewer := connect(t, newMember(project, org, "viewer")).must
	viewer.WantChanges(`2: changed a (qos "0/1" > "0"), changed a (qos "0" > "1"), added a => b, changed workspace lists (publishers  > ["al"])`, "1: added a")
	changes, _, err := edit.History(t.Context(), viewer, 0, 2)
	if err != nil || changes[0].Author != "database user postgres" || changes[1].Author != options.Email {
		t.Errorf("got %+v, %v, want each change with its own author", changes, err)
	}
	wantIs(t, errorOf(viewer.Editor().Undo(t.Context(), 2)), policy.ErrForbidden)

	admin.MustUndo(2)
	admin.WantChanges(`3: changed a (qos "1" > "0/1"), changed workspace lists (publishers ["al"] > ), deleted a => b`)
	// What the writer keeps of its own write must be what another reads.
	admin.MustSave(policy.NewRow("z"), storetest.Decode(`{"pattern": "a", "max_hz": 2}`), policy.NewRow("b"))
	if kept, read := admin.Rows(), viewer.Rows(); !reflect.DeepEqual(kept, read) {
		t.Errorf("the writer has %+v, and a reader %+v", kept, read)
	}
}

func testRuleAndListConflicts(t *testing.T, project *rig.Supabase, org string) {
	admin := connect(t, newMember(project, org, "admin")).must
	rule, err := storetest.SaveRecord(admin, someRule)
	rig.Must(t, err)
	lists, err := storetest.SaveRecord(admin, policy.Access{})
	rig.Must(t, err)
	project.Exec("update mqtt_topic_rewrite set dest_topic = 'c' where org_id = $1", org)
	project.Exec("update mqtt_workspace_acl set publishers = '{al}' where org_id = $1", org)
	for _, stale := range []policy.Record{&rule, &lists} {
		admin.WantConflict(admin.Write(edit.Request{Saves: []policy.Record{stale}}))
	}
}

func testAWriteThatTimesOut(t *testing.T, project *rig.Supabase, org string) {
	admin := connect(t, newMember(project, org, "admin"))
	admin.must.Rows()
	locker, err := project.Pool.Begin(t.Context())
	rig.Must(t, err)
	defer func() { _ = locker.Rollback(t.Context()) }()
	rig.Must(t, errorOf(locker.Exec(t.Context(), "lock mqtt_topic_rewrite in exclusive mode")))
	awaitWaiters := func(count string) {
		rig.Until(t, count+" writes wait", func() bool { return project.Text("select count(*)::text from pg_locks where not granted") == count })
	}
	impatient, giveUp := context.WithCancel(t.Context())
	outcomes := make(chan error)
	save := func(ctx context.Context) {
		outcomes <- errorOf(admin.must.Editor().Write(ctx, edit.Request{Saves: []policy.Record{new(someRule)}, OnlyNew: true}))
	}
	go save(impatient)
	awaitWaiters("1")
	giveUp()
	wantIs(t, <-outcomes, policy.ErrUncertain)

	go save(t.Context())
	awaitWaiters("2")
	rig.Must(t, locker.Rollback(t.Context()))
	rig.Must(t, <-outcomes)
	if got := project.Text("select count(*) || ' at rev ' || max(rev) from mqtt_topic_rewrite where org_id = $1", org); got != "1 at rev 2" {
		t.Errorf("got %s, want one rule that both writes saved", got)
	}
}

func testBridges(t *testing.T, project *rig.Supabase, org string) {
	options := newMember(project, org, "bridge")
	options.Bridges = []string{"yard", "dock"}
	node := connect(t, options)
	rig.Must(t, errorOf(node.Report(t.Context(), 1, supabase.Report{Run: org, Serial: 1, Fresh: true})))
	got, err := connect(t, newMember(project, org, "admin")).Bridges(t.Context())
	slices.Sort(got)
	if err != nil || !slices.Equal(got, []string{"dock", "yard"}) {
		t.Errorf("got %v, %v", got, err)
	}
}
