package e2e

import (
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

const renamingRules = `
[identity]
username_level = 2
clientid_property = "id"

[[rewrites]]
action = "all"
source_topic = "v1/#"
dest_topic = "v2/legacy/#"

[[rewrites]]
source_topic = "x/#"
dest_topic = "numbered/$1"
re = '^x/y/(\d+)$'

[[rewrites]]
source_topic = "x/y/+"
dest_topic = "never"

[[rewrites]]
source_topic = "home/+/#"
dest_topic = "${username}/#"

[[rewrites]]
source_topic = "status"
dest_topic = "devices/${clientid}"

[[rewrites]]
source_topic = "broken/+"
dest_topic = "$2"
`

func TestRulesRenameWhatIsForwarded(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Sections: renamingRules}, "#", `{"pattern": "v2/#", "action": "deny"}`, `{"pattern": "v1/secret", "action": "deny"}`)
	samples, device := listen(s), s.Device()
	byOldName := startWatching(t, s.Sluice, "sub", "--mesh", "v1/#", "--count", "1")
	for _, topic := range []string{"v1/secret", "v1/a/b", "v1", "x/y/12", "x/y/z", "home/al/lamp", "status", "broken/a"} {
		device.Send(topic, "m")
	}
	equal(t, "the samples", samples.Lines(6), []string{"v2/legacy/a/b m", "v2/legacy m", "numbered/12 m", "x/y/z m", "al/lamp m", "broken/a m"})
	equal(t, "the drops", s.Settled("#", 7).Dropped, map[string]uint64{"no_identity": 1})
	equal(t, "what the old name finds", byOldName().Stdout, "v2/legacy/a/b m\n")

	var statuses []string
	for _, rule := range rig.Get[[]rig.Row](s.Sluice, "/rewrites") {
		statuses = append(statuses, string(rule.Status)+" "+rule.Detail)
	}
	equal(t, "the last rules", statuses[4:], []string{"active ", "error dest_topic uses $2, but source_topic has 1 wildcards"})
}
