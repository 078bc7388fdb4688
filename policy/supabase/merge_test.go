package supabase_test

import (
	"testing"

	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/storetest"
)

// testMerged runs the cases of policy.Merge on sluice.merged.
func (db database) testMerged(t *testing.T) {
	inserts := map[policy.Kind]string{
		policy.KindPolicy:  "insert into mqtt_topic_policy (org_id, pattern) values ($1, 'a') returning id::text",
		policy.KindRewrite: "insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values ($1, 'a', 'b') returning id::text",
	}
	for _, c := range storetest.StatusCases(t) {
		org, user := uuid.NewString(), uuid.NewString()
		db.Exec("insert into auth.users values ($1)", user)
		db.Exec("insert into org_member values ($1, $2, 'admin')", org, user)
		id := db.Text(inserts[c.Kind], org)
		for _, node := range c.Live {
			db.Exec("insert into sluice_node values ($1, $2, now() + interval '1 hour', true, $1, 1)", org, node)
		}
		for _, r := range c.Reports {
			db.Exec("insert into sluice_node_status select org_id, $2, id, $3, rev, $4, $5 from sluice.subject where id = $1", id, r.Node, r.Bridge, r.State, r.Detail)
		}
		got := db.Text("select status || ' ' || status_detail from sluice.merged($1) where id = $2", org, id)
		if want := string(c.Status) + " " + c.Detail; got != want {
			t.Errorf("%s: got %q, want %q", c.Name, got, want)
		}
	}
}
