package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file/history"
	"github.com/sluice-bridge/sluice/test/rig"
)

const rowsSavedAmong = 10_000

// saving times a checked write and a look at a full history, on each store, beside a running node.
func saving(r *results) {
	scoped(func(t rig.T) {
		s := rig.NewStack(t, rig.StackOptions{Broker: []string{rig.Roomy}}, rowsOver(rowsSavedAmong)...)
		fillHistory(t, filepath.Join(s.Folder, "sluice-state", "policies.json.history.db"))
		s.Start()
		timeSaving(t, r, "file", s.Sluice)
	})
	scoped(func(t rig.T) {
		project := rig.StartSupabase(t)
		org := project.NewOrg()
		project.Exec("insert into mqtt_topic_policy (org_id, pattern) select $1, unnest($2::text[])", org, rowsOver(rowsSavedAmong))
		project.Exec("delete from mqtt_policy_history")
		project.Exec(`insert into mqtt_policy_history select $1, n, n, now(), 'bench', null, 'policy', $1, '{"pattern": "a"}', '{"pattern": "b"}', n
			from generate_series(1, $2::integer) n`, org, policy.MaxHistoryEdits)
		s := rig.StartStack(t, rig.StackOptions{
			Broker: []string{rig.Roomy}, Top: fmt.Sprintf("org_id = %q", org), Sections: fmt.Sprintf("[supabase]\nurl = %q\nkey = %q", project.URL, project.SecretKey),
		})
		rig.Until(t, "the rows are active", func() bool {
			return project.Text("select count(*)::text from mqtt_topic_policy where status <> 'active'") == "0"
		})
		timeSaving(t, r, "Supabase", s.Sluice)
	})
}

func fillHistory(t rig.T, path string) {
	past, err := history.Open(context.Background(), path)
	rig.Must(t, err)
	defer past.Close()
	versions := make([]history.Version, policy.MaxHistoryEdits+1)
	for n := range versions {
		text := json.RawMessage(fmt.Sprintf(`{"pattern": "a", "max_hz": %d}`, n+1))
		versions[n] = history.Version{Digest: uint64(n), IDs: []string{"a"}, Texts: []json.RawMessage{text}, Change: policy.Change{At: time.Now(), Author: "bench"}}
	}
	must(past.Record(versions...))
}

func timeSaving(t rig.T, r *results, store string, s *rig.Sluice) {
	call := func(method, path, body string) {
		if status, answer := s.Request(method, "/api/v1"+path, body); status/100 != 2 {
			t.Fatalf("%s %s: %d %s", method, path, status, answer)
		}
	}
	command := func(args ...string) {
		if result := s.Run(args...); result.Code != 0 {
			t.Fatalf("sluice %v: %s", args, result.Stderr)
		}
	}
	// Each case waits for the node to finish with the one before.
	measure := func(name string, action func(n int)) {
		var all series
		for n := range 5 {
			time.Sleep(time.Second)
			all = slices.Concat(all, timed(1, func() { action(n) }))
		}
		r.add(store+": "+name, "%s", all.in("ms"))
	}
	measure("opening a history of 100,000 changes, by the API", func(int) { call(http.MethodGet, "/history", "") })
	measure("the same by `sluice policy history`", func(int) { command("policy", "history") })
	measure("a checked save among 10,000 rows, by the API", func(n int) {
		call(http.MethodPost, "/policies?report=true", fmt.Sprintf(`{"pattern": "api/%d/#"}`, n))
	})
	measure("the same by `sluice policy apply`", func(n int) {
		command("policy", "apply", rig.Write(t, s.Folder, "one.json", fmt.Sprintf(`[{"pattern": "command/%d/#"}]`, n)))
	})
}
