package supabase_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func testOnlyChangesAreFetched(t *testing.T, project *rig.Supabase, org string) {
	project.Exec("insert into mqtt_topic_policy (org_id, pattern) select $1, 'row/' || n from generate_series(1, 2000) n", org)
	options := newMember(project, org, "viewer")
	store := connect(t, options)
	fetched := store.CountBytes()
	// same compares a load with what a store gets that knows nothing, and returns the bytes that it took.
	same := func(what string, store client, fetched func() int64) int64 {
		t.Helper()
		before := fetched()
		got, err := store.LoadWithStatus(t.Context())
		rig.Must(t, err)
		want, err := connect(t, options).LoadWithStatus(t.Context())
		rig.Must(t, err)
		order := project.Text("select coalesce(string_agg(pattern, ' ' order by created_at, id), '') from mqtt_topic_policy where org_id = $1", org)
		if !reflect.DeepEqual(got, want) || patternsOf(got.Rows) != order {
			t.Fatalf("after %s, the %d rows are not the database's %d", what, len(got.Rows), len(want.Rows))
		}
		return fetched() - before
	}
	whole := same("the first load", store, fetched)
	for _, sql := range []string{
		"select $1::uuid",
		"update mqtt_topic_policy set qos = '0' where org_id = $1 and pattern = 'row/7'",
		"update mqtt_topic_policy set qos = qos where org_id = $1 and pattern = 'row/8'", // which only raises rev
		"delete from mqtt_topic_policy where org_id = $1 and pattern = 'row/9'",
		"insert into mqtt_topic_policy (org_id, pattern) values ($1, 'new')",
		"insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values ($1, 'a', 'b')",
		"update mqtt_workspace_acl set publishers = '{al}' where org_id = $1",
		"update mqtt_topic_policy set enabled = false where org_id = $1 and pattern = 'row/10'",
		"delete from mqtt_topic_rewrite where org_id = $1",
	} {
		project.Exec(sql, org)
		if bytes := same(sql, store, fetched); bytes > whole/20 {
			t.Errorf("%s: it fetched %d bytes, of %d in all", sql, bytes, whole)
		}
	}
	project.Exec("insert into sluice_node values ($1, 1, now() + '1 hour', true, $1, 1)", org)
	same("a change of every status, with no edit", store, fetched)

	path := filepath.Join(t.TempDir(), "copy")
	command := func(what string) int64 {
		store := connect(t, options)
		store.KeepCopy(path)
		fetched := store.CountBytes()
		store.must.Rows()
		bytes := fetched()
		same(what, store, fetched)
		return bytes
	}
	first := command("no copy")
	project.Exec("update mqtt_topic_policy set qos = '1' where org_id = $1 and pattern = 'row/7'", org)
	if bytes := command("an old copy"); bytes > first/10 {
		t.Errorf("with a copy it fetched %d bytes, and %d without", bytes, first)
	}
	rig.Must(t, os.Truncate(path, 1000))
	command("a damaged copy")
	project.Exec("delete from mqtt_topic_policy where org_id = $1", org)
	same("deleting every row", store, fetched)
	command("deleting every row")
}

func patternsOf(rows []*policy.Row) string {
	patterns := make([]string, len(rows))
	for i, row := range rows {
		patterns[i] = row.Pattern
	}
	return strings.Join(patterns, " ")
}
