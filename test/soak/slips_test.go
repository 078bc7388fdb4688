package soak

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// typos are each a piece of a steady row, and what a slip makes of it.
var typos = [][2]string{
	{`"soak/exact"`, `"soak/exact#"`},
	{`"0/1/2"`, `"0/1/3"`},
	{`"high"`, `"hihg"`},
	{`"ordered": false`, `"ordered": false, "bridge": "mian"`},
	{`"direction": "out", "qos"`, `"direction": "otu", "qos"`},
	{`"max_hz": 20`, `"max_hx": 20`},
	{`"max_hz": 5`, `"max_hz": 5, "action": "denny"`},
}

// slip saves the policies with some typos, and waits until Sluice has read them.
func (w *world) slip() {
	rows := slices.Clone(w.rows)
	for _, pick := range w.random.Perm(len(typos))[:3] {
		for i := range rows {
			rows[i] = strings.Replace(rows[i], typos[pick][0], typos[pick][1], 1)
		}
	}
	w.SetPolicies(rows...)
	rig.Until(w.t, "a row is in error", func() bool {
		return slices.ContainsFunc(w.Rows(), func(row rig.Row) bool { return row.Status == policy.Error })
	})
}

func (w *world) losePolicies() {
	rig.Must(w.t, os.Remove(filepath.Join(w.Folder, "policies.json")))
	w.AwaitHealth(report.Store, "does not exist any more")
}

func (w *world) restartSluice() {
	w.stopSluice()
	w.Start()
	w.linger()
}

// intrude runs another process with the node's client ids, which has to give up.
func (w *world) intrude() {
	other := rig.NewSluice(w.t, "node_id = %d\n%s", 1+slices.Index(w.nodes, w.Stack), w.Configuration(rig.StackOptions{}))
	if result := other.Run("run", "--forward", "other/#"); result.Code != 1 || !strings.Contains(result.Stderr, "another process is running") {
		w.t.Fatalf("the second process ended with code %d: %s", result.Code, result.Stderr)
	}
}
