package cli

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/experiment"
)

func printResult(out io.Writer, r experiment.Result) {
	verdict := "FAIL"
	if r.Passed {
		verdict = "ok"
	}
	passed := 0
	for _, step := range r.Steps {
		if step.Status == experiment.Passed {
			passed++
		}
	}
	say(out, "%-4s  %s  %s", verdict, r.File, fmt.Sprintf("%d of %d steps passed in %.2fs", passed, len(r.Steps), r.Seconds))
	if r.Error != "" {
		say(out, "  %s", r.Error)
	}
	printNotes(out, r)
	for _, step := range r.Steps {
		if step.Failure != nil {
			fmt.Fprintln(out)
			printFailure(out, step)
			fmt.Fprintln(out)
		}
	}
}

func printNotes(out io.Writer, r experiment.Result) {
	for _, warning := range r.Warnings {
		say(out, "  warning: %s", warning)
	}
	for _, drop := range r.Drops {
		say(out, "  the node dropped %s as %s", drop.Topic, strings.TrimSuffix(drop.Reason+": "+drop.Detail, ": "))
	}
}

func printFailure(out io.Writer, step experiment.StepResult) {
	f := step.Failure
	line := func(label, format string, args ...string) {
		say(out, "  %-8s  "+format, append([]string{label}, args...)...)
	}
	say(out, "%s: %s", step.Place, step.Name)
	line("expected", "%s", f.Expected)
	line("got", "%s", f.Got)
	for _, a := range f.Arrived {
		content := a.Content()
		if a.Deleted {
			content = "(deleted)"
		}
		line("arrived", "%s %s %.400s", a.Side, a.Topic, content)
		if a.Miss != "" {
			line("", "  but %s", a.Miss)
		}
	}
	if f.LeftOut > 0 {
		line("", "and %s more", strconv.Itoa(f.LeftOut))
	}
	for _, x := range f.Explanations {
		var explained bytes.Buffer
		printExplanation(&explained, x)
		label := "explain"
		for text := range strings.Lines(explained.String()) {
			line(label, "%s", strings.TrimSuffix(text, "\n"))
			label = ""
		}
	}
}

// The parts of a JUnit report: a suite for each file, and a case for each step.
type (
	junitReport struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name     string      `xml:"name,attr"`
		Tests    int         `xml:"tests,attr"`
		Failures int         `xml:"failures,attr"`
		Errors   int         `xml:"errors,attr"`
		Skipped  int         `xml:"skipped,attr"`
		Time     string      `xml:"time,attr"`
		Cases    []junitCase `xml:"testcase"`
		Notes    string      `xml:"system-err,omitempty"`
	}
	junitCase struct {
		Name    string      `xml:"name,attr"`
		Class   string      `xml:"classname,attr"`
		Time    string      `xml:"time,attr"`
		Failure *junitFault `xml:"failure"`
		Error   *junitFault `xml:"error"`
		Skipped *struct{}   `xml:"skipped"`
	}
	junitFault struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

// startJUnit empties the report's file. It refuses another kind, as in "--junit *.toml".
func startJUnit(name string) error {
	if strings.HasSuffix(strings.ToLower(name), ".toml") {
		return fmt.Errorf("%s would be overwritten: name a file for the report, such as report.xml", name)
	}
	return os.WriteFile(name, nil, 0o644)
}

func writeJUnit(name string, results []experiment.Result) error {
	seconds := func(s float64) string { return fmt.Sprintf("%.3f", s) }
	var report junitReport
	for _, r := range results {
		var notes strings.Builder
		printNotes(&notes, r)
		suite := junitSuite{Name: r.File, Time: seconds(r.Seconds), Notes: notes.String()}
		if r.Error != "" {
			suite.Errors, suite.Cases = 1, []junitCase{{Name: "run", Class: r.File, Time: suite.Time, Error: &junitFault{Message: r.Error}}}
		}
		for i, step := range r.Steps {
			c := junitCase{Name: fmt.Sprintf("%d. %s", i+1, step.Name), Class: r.File, Time: seconds(step.Seconds)}
			switch step.Status {
			case experiment.Skipped:
				suite.Skipped, c.Skipped = suite.Skipped+1, new(struct{})
			case experiment.Failed:
				var details strings.Builder
				printFailure(&details, step)
				suite.Failures, c.Failure = 1, &junitFault{"expected " + step.Failure.Expected, details.String()}
			}
			suite.Cases = append(suite.Cases, c)
		}
		suite.Tests = len(suite.Cases)
		report.Suites = append(report.Suites, suite)
	}
	data, err := xml.MarshalIndent(report, "", "  ")
	return cmp.Or(err, os.WriteFile(name, fmt.Appendf(nil, "%s%s\n", xml.Header, data), 0o644))
}
