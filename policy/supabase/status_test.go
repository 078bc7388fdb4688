package supabase_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
	"github.com/sluice-bridge/sluice/test/storetest"
)

const nobodyAlive = "pending no node is alive: start Sluice with this org_id, or see its log for why it cannot report"

// A node sends reports by hand.
type node struct {
	t      *testing.T
	store  client
	id     int
	run    string
	serial int64
}

func newNode(t *testing.T, store client, id int) *node {
	n := &node{t: t, store: store, id: id, run: uuid.NewString()}
	n.send(supabase.Report{Fresh: true})
	return n
}

func (n *node) send(report supabase.Report) (accepted bool) {
	n.t.Helper()
	n.serial++
	report.Run, report.Serial = n.run, n.serial
	accepted, err := n.store.Report(n.t.Context(), n.id, report)
	rig.Must(n.t, err)
	return accepted
}

func (n *node) say(statuses ...policy.Status) {
	n.t.Helper()
	if !n.send(supabase.Report{Changed: statuses}) {
		n.t.Fatalf("the report of node %d was not accepted", n.id)
	}
}

func on(row policy.Row, bridge string, state policy.State, detail string) policy.Status {
	return policy.Status{Kind: policy.KindPolicy, ID: row.ID, Rev: row.Rev, Bridge: bridge, State: state, Detail: detail}
}

func statusIn(project *rig.Supabase, relation, id string) string {
	return project.Text("select trim(status || ' ' || status_detail) from "+relation+" where id = $1", id)
}

// wantStatus checks the table's columns, the view and LoadWithStatus.
func wantStatus(t *testing.T, project *rig.Supabase, store client, id, want string) {
	t.Helper()
	snapshot, err := store.LoadWithStatus(t.Context())
	rig.Must(t, err)
	all := []policy.Stored{snapshot.Access.Stored}
	for _, row := range snapshot.Rows {
		all = append(all, row.Stored)
	}
	for _, rule := range snapshot.Rewrites {
		all = append(all, rule.Stored)
	}
	loaded := all[slices.IndexFunc(all, func(stored policy.Stored) bool { return stored.ID == id })]
	for source, got := range map[string]string{
		"the table":      statusIn(project, "sluice.subject", id),
		"the view":       statusIn(project, "sluice_status", id),
		"LoadWithStatus": strings.TrimSpace(string(loaded.Status) + " " + loaded.StatusDetail),
	} {
		if got != want {
			t.Errorf("%s says %q, want %q", source, got, want)
		}
	}
}

func testMergedStatus(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	row := connect(t, newMember(project, org, "admin")).must.MustSave(policy.NewRow("a"))[0]
	want := func(status string) {
		t.Helper()
		wantStatus(t, project, bridge, row.ID, status)
	}
	want(nobodyAlive)
	one := newNode(t, bridge, 1)
	want("pending")
	one.say(on(row, "main", policy.Error, "refused"))
	want("error refused")
	one.say(on(row, "main", policy.Active, ""), on(row, "yard", policy.Active, "broker away"))
	want("active bridge yard: broker away")
	two := newNode(t, bridge, 2)
	want("pending waiting for node 2")
	two.say(on(row, "main", policy.Pending, ""))
	want("pending waiting for node 2, bridge main")
	two.say(on(row, "main", policy.Error, "refused"))
	want("error node 2, bridge main: refused")
	one.say(on(row, "main", policy.Error, "refused"))
	want("error refused")
	two.send(supabase.Report{Gone: []string{row.ID}})
	want("error node 1: refused")
}

func testStatusAndEdits(t *testing.T, project *rig.Supabase, org string) {
	admin, bridge := connect(t, newMember(project, org, "admin")), connect(t, newMember(project, org, "bridge"))
	old := admin.must.MustSave(policy.NewRow("a"))[0]
	rule, err := storetest.SaveRecord(admin.must, policy.Rewrite{Action: policy.OnAll, SourceTopic: "a", DestTopic: "b", Enabled: true})
	rig.Must(t, err)
	before, err := bridge.Load(t.Context())
	rig.Must(t, err)
	revision := project.Text("select revision::text from sluice_org where org_id = $1", org)
	one := newNode(t, bridge, 1)
	one.say(on(old, "main", policy.Error, "refused"),
		policy.Status{Kind: policy.KindRewrite, ID: rule.ID, Rev: rule.Rev, State: policy.Active},
		policy.Status{Kind: policy.KindAccess, ID: before.Access.ID, Rev: before.Access.Rev, State: policy.Error, Detail: "no identity"})
	wantStatus(t, project, bridge, rule.ID, "active")
	wantStatus(t, project, bridge, before.Access.ID, "error no identity")
	again, err := bridge.Load(t.Context())
	rig.Must(t, err)
	if after := again.Rows; &after[0] != &before.Rows[0] || after[0].Status != policy.Pending {
		t.Errorf("after a status write Load gave %+v, want the very same rows", after)
	}
	if got := project.Text("select revision::text || rev from sluice_org join mqtt_topic_policy using (org_id) where org_id = $1", org); got != revision+"1" {
		t.Error("a status write changed a revision, which would nudge every node")
	}

	row := admin.must.MustSave(old)[0]
	wantStatus(t, project, bridge, row.ID, "pending")
	one.say(on(old, "main", policy.Active, ""))
	wantStatus(t, project, bridge, row.ID, "pending")
	one.say(on(row, "main", policy.Active, ""))
	one.say(on(old, "main", policy.Error, "late"))
	wantStatus(t, project, bridge, row.ID, "active")

	row.Enabled = false
	row = admin.must.MustSave(row)[0]
	one.send(supabase.Report{Fresh: true})
	wantStatus(t, project, bridge, row.ID, "active")
	row.Enabled = true
	row = admin.must.MustSave(row)[0]
	wantStatus(t, project, bridge, row.ID, "pending")

	rig.Must(t, admin.must.Delete(policy.KindPolicy, row.ID))
	foreign := connect(t, newMember(project, project.NewOrg(), "admin"))
	theirs := foreign.must.MustSave(policy.NewRow("a"))[0]
	one.say(on(row, "main", policy.Active, ""), on(theirs, "main", policy.Active, ""))
	wantStatus(t, project, foreign, theirs.ID, nobodyAlive)
	if got := project.Text("select count(*)::text from sluice_node_status where org_id = $1", org); got != "0" {
		t.Errorf("%s reports were kept, want none", got)
	}
}

func testNodes(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	row := connect(t, newMember(project, org, "admin")).must.MustSave(policy.NewRow("a"))[0]
	silence := func(id int) {
		project.Exec("update sluice_node set last_seen = now() - interval '21 seconds' where org_id = $1 and node_id = $2", org, id)
	}
	one, two := newNode(t, bridge, 1), newNode(t, bridge, 2)
	one.say(on(row, "main", policy.Active, ""))
	two.say(on(row, "main", policy.Error, "refused"))
	silence(2)
	one.say()
	wantStatus(t, project, bridge, row.ID, "active")
	nodes, err := bridge.Nodes(t.Context())
	if err != nil || len(nodes) != 2 || !nodes[0].Alive || nodes[1].Alive || nodes[1].ID != 2 || time.Since(nodes[1].LastSeen) < 20*time.Second {
		t.Errorf("got %+v, %v, want node 1 alive and node 2 away", nodes, err)
	}
	if two.send(supabase.Report{}) {
		t.Error("a node whose reports were swept was not asked for them again")
	}

	silence(1)
	if got := statusIn(project, "sluice_status", row.ID); got != nobodyAlive {
		t.Errorf("before any sweep the view says %q", got)
	}
	project.Exec("select sluice.sweep()")
	wantStatus(t, project, bridge, row.ID, nobodyAlive)

	one, two = newNode(t, bridge, 1), newNode(t, bridge, 2)
	one.say(on(row, "main", policy.Active, ""))
	rig.Must(t, bridge.Retire(t.Context(), two.id))
	wantStatus(t, project, bridge, row.ID, "active")
	one.send(supabase.Report{Stopping: true})
	wantStatus(t, project, bridge, row.ID, nobodyAlive)
	if nodes, err := bridge.Nodes(t.Context()); len(nodes) != 1 || nodes[0].Alive {
		t.Errorf("got %+v, %v, want only node 1, stopped", nodes, err)
	}
}

func testLateReports(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	row := connect(t, newMember(project, org, "admin")).must.MustSave(policy.NewRow("a"))[0]
	green := []policy.Status{on(row, "main", policy.Active, "")}
	crashed := newNode(t, bridge, 1)
	crashed.say(green...)
	restarted := newNode(t, bridge, 1)
	wantStatus(t, project, bridge, row.ID, "pending")
	restarted.say(on(row, "main", policy.Error, "refused"))
	restarted.serial--
	if restarted.send(supabase.Report{Changed: green}) || crashed.send(supabase.Report{Changed: green}) || crashed.send(supabase.Report{Stopping: true}) {
		t.Error("a late report was accepted")
	}
	wantStatus(t, project, bridge, row.ID, "error refused")
}

func testHeldRow(t *testing.T, project *rig.Supabase, org string) {
	bridge := connect(t, newMember(project, org, "bridge"))
	rows := connect(t, newMember(project, org, "admin")).must.MustSave(storetest.Numbered(2)...)
	one := newNode(t, bridge, 1)
	edit, err := project.Pool.Begin(t.Context())
	rig.Must(t, err)
	defer func() { _ = edit.Rollback(t.Context()) }()
	rig.Must(t, errorOf(edit.Exec(t.Context(), "update mqtt_topic_policy set qos = '0' where id = $1", rows[0].ID)))
	one.say(on(rows[0], "main", policy.Active, ""), on(rows[1], "main", policy.Active, ""))
	wantStatus(t, project, bridge, rows[1].ID, "active")
	rig.Must(t, edit.Rollback(t.Context()))
	one.say()
	wantStatus(t, project, bridge, rows[0].ID, "active")
}
