package policy_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-bridge/sluice/policy"
)

func decode[T any](t *testing.T, source string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(source), &value); err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return value
}

// wantFault checks that err holds some text or, for "", is nil.
func wantFault(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestARowNeedsOnlyItsPattern(t *testing.T) {
	want := policy.Row{Pattern: "a/#", QoS: "0/1", Retained: "pass", ACL: "inherit", Enabled: true, Action: "forward", Ordered: true, Priority: "normal", Raw: true}
	for _, source := range []string{`{"pattern": "a/#"}`, `{"pattern": "a/#", "qos": null, "max_hz": null, "publishers": null, "ros2": []}`} {
		if difference := cmp.Diff(want, decode[policy.Row](t, source)); difference != "" {
			t.Errorf("%s: %s", source, difference)
		}
	}
}

func TestRowsAsPeopleTypeThem(t *testing.T) {
	want := policy.NewRow("Robots/#")
	want.QoS, want.Retained, want.ACL, want.Publishers, want.Ordered, want.MaxHz, want.MaxAgeMS = "1", "cache", "override", policy.List{"Al"}, false, 2.5, 5000
	for _, source := range []string{
		`{"pattern": "Robots/#", "qos": "1", "retained": "cache", "acl": "override", "publishers": ["Al"], "ordered": false, "max_hz": 2.5, "max_age_ms": 5000}`,
		`{"Pattern": " Robots/# ", "QoS": 1, "retained ": "Cache", "ACL": " OVERRIDE", "publishers": [" Al "], "ordered": "False", "max_hz": "2.5", "max_age_ms": "5000"}`,
		`{"pattern": "Robots/#\r\n", "qos": 1.0, "retained": "cache\u00a0", "acl": "override", "publishers": ["Al"], "ordered": 0, "max_hz": 25e-1, "max_age_ms": 5e3}`,
	} {
		if difference := cmp.Diff(want, decode[policy.Row](t, source)); difference != "" {
			t.Errorf("%s: %s", source, difference)
		}
	}
}

func TestBadRowsSayWhy(t *testing.T) {
	for fields, want := range map[string]string{
		`"retian": "cache"`:                        `unknown field "retian": use one of pattern, direction, qos`,
		`"retaind": "cache"`:                       `did you mean "retained"?`,
		`"qos": 2`:                                 `qos cannot be "2": use one of 0/1, 0, 1, 0/1/2`,
		`"qos": 0, "QOS": 1`:                       "qos is given twice",
		`"qos": [1]`:                               "qos must be text",
		`"retained": true`:                         `retained cannot be "true"`,
		`"action": "allow"`:                        "use one of forward, deny",
		`"priority": ""`:                           `priority cannot be ""`,
		`"enabled": "yes"`:                         "enabled must be true or false",
		`"max_hz": 0`:                              "above zero, or left out",
		`"max_hz": "2,5"`:                          `max_hz must be a number, not "2,5"`,
		`"max_hz": "NaN"`:                          "max_hz must be a number",
		`"max_hz": 1e7`:                            "max_hz must be between",
		`"max_age_ms": 1.5`:                        "a whole number",
		`"max_age_ms": 1e12`:                       "between 1 and a year",
		`"publishers": ["al"]`:                     `only when acl is "override"`,
		`"acl": "override", "publishers": "al"`:    "a list of user names",
		`"acl": "override", "subscribers": ["a*"]`: `cannot hold "a*"`,
		`"acl": "override", "publishers": [null]`:  `cannot hold ""`,
		`"raw": false`:                             "nothing would be published",
		`"ros2": {}`:                               "a list of outputs",
	} {
		row := decode[policy.Row](t, `{"pattern": "a", `+fields+`}`)
		wantFault(t, fields, row.Check(), want)
		copied, _ := json.Marshal(row)
		wantFault(t, fields+", copied through JSON", decode[policy.Row](t, string(copied)).Check(), want)
	}
	wantFault(t, "no pattern", decode[policy.Row](t, `{}`).Check(), "pattern is required")
	wantFault(t, "a bare pattern", decode[policy.Row](t, `"a/#"`).Check(), "must be an object")
}

func FuzzRow(f *testing.F) {
	f.Add(`{"pattern": "a/#", "qos": 1, "max_hz": "2", "acl": "override", "publishers": ["al"], "ros2": [{}]}`)
	f.Fuzz(func(t *testing.T, source string) {
		var row policy.Row
		if json.Unmarshal([]byte(source), &row) != nil || row.Check() != nil {
			return
		}
		again, err := policy.Reread(&row)
		if difference := cmp.Diff(&row, again, cmpopts.IgnoreTypes(policy.Stored{})); err != nil || difference != "" {
			t.Fatalf("a good row reads back otherwise: %v %s", err, difference)
		}
	})
}
