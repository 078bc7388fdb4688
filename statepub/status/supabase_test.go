package status

import (
	"fmt"
	"testing"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A fleet is an org with rows, and its bridge's store.
type fleet struct {
	*rig.Supabase
	t     testing.TB
	org   string
	store *supabase.Store
}

func newFleet(t testing.TB, project *rig.Supabase, rows int) fleet {
	org := project.NewOrg()
	email, password := project.AddUser(org, "bridge")
	store, err := supabase.New(supabase.Options{
		URL: project.URL, OrgID: org, Email: email,
		Key:      func() (string, error) { return project.PublishableKey, nil },
		Password: func() (string, error) { return password, nil },
	})
	rig.Must(t, err)
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) select $1, 'robots/' || n from generate_series(1, $2) n", org, rows)
	return fleet{project, t, org, store}
}

// allActive loads the rows, and returns what a content node says of them.
func (f fleet) allActive() (statuses []policy.Status) {
	snapshot, err := f.store.Load(f.t.Context())
	rig.Must(f.t, err)
	for _, row := range snapshot.Rows {
		statuses = append(statuses, policy.Status{Kind: policy.KindPolicy, ID: row.ID, Rev: row.Rev, Bridge: "main", State: policy.Active})
	}
	return statuses
}

func (f fleet) count(state policy.State) (rows int) {
	rig.Must(f.t, f.Query("select count(*) from mqtt_topic_policy where org_id = $1 and status = $2", f.org, string(state)).Scan(&rows))
	return rows
}

func (f fleet) await(rows int, state policy.State) {
	f.t.Helper()
	rig.Until(f.t, fmt.Sprint(rows, " rows are ", state), func() bool { return f.count(state) == rows })
}

func TestStatusReachesTheTable(t *testing.T) {
	const rows = 10_000
	f := newFleet(t, rig.StartSupabase(t), rows)
	reporter := NewReporter(f.store, 1, zap.NewNop())
	stop := run(t, reporter)
	statuses := f.allActive()
	reporter.Set(statuses)
	f.await(rows, policy.Active)

	f.Stop()
	statuses[0].State, statuses[0].Detail = policy.Error, "a detail with \x00 and \xff in it"
	reporter.Set(statuses[:rows-1])
	rig.Until(t, "the outage shows", func() bool { return reporter.Err() != nil })
	f.Start()
	f.await(1, policy.Error)
	f.await(1, policy.Pending)

	rig.Must(t, f.store.Retire(t.Context(), 1))
	reporter.Set(f.allActive())
	f.await(rows, policy.Active)
	stop()
	f.await(rows, policy.Pending)
}

func BenchmarkLoadAndReport10000(b *testing.B) {
	project := rig.StartSupabase(b)
	for b.Loop() {
		b.StopTimer()
		f := newFleet(b, project, 10_000)
		reporter := NewReporter(f.store, 1, zap.NewNop())
		b.StartTimer()
		stop := run(b, reporter)
		reporter.Set(f.allActive())
		f.await(10_000, policy.Active)
		b.StopTimer()
		stop()
		b.StartTimer()
	}
}

func BenchmarkOneEditAmong10000(b *testing.B) {
	f := newFleet(b, rig.StartSupabase(b), 10_000)
	reporter := NewReporter(f.store, 1, zap.NewNop())
	run(b, reporter)
	reporter.Set(f.allActive())
	f.await(10_000, policy.Active)
	for b.Loop() {
		f.Exec("update mqtt_topic_policy set qos = '0' where pattern = 'robots/1'")
		reporter.Set(f.allActive())
		f.await(10_000, policy.Active)
	}
}
