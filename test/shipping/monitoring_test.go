package shipping

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/node/metrics"
	"github.com/sluice-bridge/sluice/test/rig"
)

const alerts, dashboard = "deploy/prometheus/alerts.yaml", "deploy/grafana/dashboard.json"

func TestAlertsAndDashboardNameOnlyWhatExists(t *testing.T) {
	t.Parallel()
	node := rig.StartStack(t, rig.StackOptions{}, "robots/#")
	_, scraped := node.Request(http.MethodGet, "/metrics", "")
	var reasons []string
	for fate := range message.Fate(message.Fates) {
		reasons = append(reasons, fate.String())
	}
	for _, file := range []string{alerts, dashboard} {
		text := read(t, source(file))
		names := regexp.MustCompile(`\b(sluice|process|go)_\w+`).FindAllString(text, -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if !slices.Contains(metrics.Names, name) && !strings.Contains(scraped, "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which does not exist", file, name)
			}
		}
		for _, matcher := range regexp.MustCompile(`reason[=!~]+"(.*?)"`).FindAllStringSubmatch(text, -1) {
			for reason := range strings.SplitSeq(matcher[1], "|") {
				if !slices.Contains(reasons, reason) {
					t.Errorf("%s names the reason %q, which does not exist", file, reason)
				}
			}
		}
	}
}

func TestAlertsFire(t *testing.T) {
	output(t, command(source("deploy/prometheus"), rig.Tool(t, "promtool"), "test", "rules", "alerts_test.yaml"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, source(alerts)), -1) {
		contains(t, read(t, source("deploy/prometheus/alerts_test.yaml")), alert[1])
		contains(t, read(t, source("docs/deploy.md")), alert[1])
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	rig.Must(t, json.Unmarshal([]byte(read(t, source(dashboard))), &board))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range board.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	contains(t, rules, "sluice_")
	output(t, command("", rig.Tool(t, "promtool"), "check", "rules", rig.Write(t, t.TempDir(), "rules.yaml", rules)))
}
