package experiment

import (
	"cmp"
	"slices"

	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// A failure shows so many messages, and explains so many.
const maxShown, maxExplained = 10, 3

// The statuses of a step.
const (
	Passed  = "passed"
	Failed  = "failed"
	Skipped = "skipped"
)

// Result is how a file has fared.
type Result struct {
	File    string  `json:"file"`
	Passed  bool    `json:"passed"`
	Seconds float64 `json:"seconds"`
	// Error says why the steps could not be run.
	Error    string       `json:"error,omitempty"`
	Steps    []StepResult `json:"steps"`
	Warnings []string     `json:"warnings,omitempty"` // what the devices could not do
	// Drops are the node's, meanwhile. The caller of Run adds them.
	Drops []report.Drop `json:"drops,omitempty"`
}

// StepResult is how a step has fared.
type StepResult struct {
	Name    string   `json:"name"`
	Place   string   `json:"place"` // FILE:LINE
	Status  string   `json:"status"`
	Seconds float64  `json:"seconds"`
	Failure *Failure `json:"failure,omitempty"`
}

// Failure is why a step failed.
type Failure struct {
	Expected     string               `json:"expected"`
	Got          string               `json:"got"`
	Arrived      []Arrival            `json:"arrived,omitempty"`
	LeftOut      int                  `json:"left_out,omitempty"` // of Arrived
	Explanations []report.Explanation `json:"explanations,omitempty"`
}

// Arrival is a message that a failure shows.
type Arrival struct {
	Side string `json:"side"`
	watch.Observation
	Miss string `json:"miss,omitempty"` // why it does not count, if it is on the step's topic
}

// Unrun returns the result of an experiment whose steps have not been tried, for a reason that may be nil.
func (e *Experiment) Unrun(reason error) Result {
	result := Result{File: e.Name, Error: text.OfError(reason)}
	for _, s := range e.steps {
		result.Steps = append(result.Steps, StepResult{Name: s.title(), Place: s.place, Status: Skipped})
	}
	return result
}

// show lists what arrived in place of a message: first that on the step's topic.
func (f *Failure) show(s *step, seen []*arrival) {
	var near, far []Arrival
	for _, a := range seen {
		shown := Arrival{Side: a.side.String(), Observation: a.Observation}
		switch {
		case !s.covers(a):
			if a.side.user == s.side.user || !a.side.inMesh() { // each user's session has a copy
				far = append(far, shown)
			}
			continue
		case a.taken:
			shown.Miss = "an earlier step has taken it"
		default:
			shown.Miss = cmp.Or(s.want.Miss(a.Observation), "it came too late, or before the one that an earlier step took")
		}
		near = append(near, shown)
	}
	all := slices.Concat(near, far)
	f.Arrived, f.LeftOut = all[:min(len(all), maxShown)], max(0, len(all)-maxShown)
}

// explain adds what the policies make of the messages that a failed step may have been waiting on: the last ones
// that the steps sent, the step's own topic, and the devices'.
func (r *run) explain(failed *step, f *Failure) {
	var questions []report.Question
	for _, s := range slices.Backward(append([]*step{failed}, r.acted...)) {
		if s.kind != disconnect && topic.CheckName(s.topic) == nil {
			questions = append(questions, r.questionsOn(s)...)
		}
	}
	for _, a := range slices.Backward(r.record.all()) {
		if !a.side.inMesh() && failed.side.inMesh() {
			questions = append(questions, r.question(a.side.bridge, a.Topic, new(a.Content()), a.Properties))
		}
	}
	for _, q := range questions {
		repeats := slices.ContainsFunc(f.Explanations, func(x report.Explanation) bool { return x.Topic == q.Topic })
		if repeats || len(f.Explanations) == maxExplained {
			continue
		}
		if x, err := r.workspace.Explain(q); err == nil {
			f.Explanations = append(f.Explanations, x)
		}
	}
}

// questionsOn returns those for the MQTT topics that a step is about.
func (r *run) questionsOn(s *step) (questions []report.Question) {
	var payload *string
	if s.acts() {
		payload = new(string(s.message.Payload))
	}
	switch {
	case !s.side.inMesh():
		questions = append(questions, r.question(s.side.bridge, s.topic, payload, s.message.UserProperties))
	case s.acts() && s.inMesh.Attachment == nil:
		r.workspace.Publish.Sources(nil, []byte(s.topic), func(name []byte) { questions = append(questions, r.question("", string(name), payload, nil)) })
	}
	return questions
}

func (r *run) question(bridge, name string, payload *string, properties [][2]string) report.Question {
	q, identity := report.Question{Bridge: bridge, Topic: name, Payload: payload}, r.workspace.Config.Identity
	for _, pair := range properties {
		switch pair[0] {
		case identity.UsernameProperty:
			q.Username = pair[1]
		case identity.ClientIDProperty:
			q.ClientID = pair[1]
		}
	}
	return q
}
