package console

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

// disabled is what the status filter and the summary call a row that is not enabled, whatever status it keeps.
const disabled = "disabled"

var groups = []string{string(policy.Active), string(policy.Pending), string(policy.Error), disabled}

func (r *shownRow) group() string {
	if !r.Enabled {
		return disabled
	}
	return string(r.Status)
}

// covers reports whether the row's pattern matches a topic.
func (r *shownRow) covers(name string) bool {
	return !strings.ContainsAny(name, "+#") && topic.Covers(r.Pattern, name) && topic.CheckFilter(r.Pattern) == nil
}

func (c *console) listPolicies(call call) (any, error) {
	values, page, err := call.paged("q", "status")
	if err != nil {
		return nil, err
	}
	search, group := searchOf(values), values.Get("status")
	if group != "" && !slices.Contains(groups, group) {
		return nil, badRequest("status cannot be %q: %s", group, text.Choices(groups))
	}
	s, lower := c.livePolicies(call.Context()), strings.ToLower(search)
	var found []placedRow
	for placed := range s.listed {
		row := s.show(placed)
		if (group == "" || row.group() == group) && (mentions(lower, row.Pattern, row.Bridge, row.StatusDetail) || row.covers(search)) {
			found = append(found, placed)
		}
	}
	call.tellTotal(len(found))
	return longList{parts: inParts(pageOf(page, found), func(part []placedRow) any {
		if s == nil {
			s = c.livePolicies(call.Context())
		}
		rows := s.showCounted(part...)
		s = nil // a reader that stalls must not keep the nodes' reports
		return rows
	})}, nil
}

type policySummary struct {
	Total        int               `json:"total"`
	Counts       map[string]int    `json:"counts"`
	Warnings     int               `json:"warnings"` // active rows with a detail
	Stale        int               `json:"stale"`    // topics
	Crossings    []policy.Crossing `json:"crossings"`
	StoreProblem string            `json:"store_problem,omitempty"`
}

func (c *console) summarizePolicies(call call) (any, error) { return c.summary(call.Context()), nil }

func (c *console) summary(ctx context.Context) policySummary {
	s := c.livePolicies(ctx)
	summary := policySummary{Counts: map[string]int{}, Crossings: []policy.Crossing{}, StoreProblem: s.problem}
	for _, group := range groups {
		summary.Counts[group] = 0
	}
	for placed := range s.listed {
		row := s.show(placed)
		summary.Total++
		summary.Counts[row.group()]++
		if row.group() == string(policy.Active) && row.StatusDetail != "" {
			summary.Warnings++
		}
	}
	stale := map[string]int{} // by row; nodes watch the same topics
	for _, node := range s.nodes {
		for _, account := range node.Accounts {
			if more := account.Stale - stale[account.PolicyID]; more > 0 {
				stale[account.PolicyID], summary.Stale = account.Stale, summary.Stale+more
			}
		}
		for _, crossing := range node.Crossings {
			if !slices.Contains(summary.Crossings, crossing) {
				summary.Crossings = append(summary.Crossings, crossing)
			}
		}
	}
	return summary
}

func (c *console) findPolicy(call call) (shownRow, error) {
	s := c.livePolicies(call.Context())
	id := call.PathValue("id")
	for placed := range s.listed {
		if placed.row.ID == id {
			return s.showCounted(placed)[0], nil
		}
	}
	return shownRow{}, failf(http.StatusNotFound, "there is no such policy: it may have been deleted")
}

func (c *console) getPolicy(call call) (any, error) { return c.findPolicy(call) }

// checkEditable leaves a row that it does not know to the store, which may be ahead of the catalog.
func (c *console) checkEditable(call call) error {
	if row, _ := c.findPolicy(call); row.ReadOnly {
		return badRequest("this policy is part of the configuration: edit it there, and restart")
	}
	return nil
}

// decodeGiven reads a record in a request. A row may be one that the API gave out.
func decodeGiven(kind policy.Kind, data []byte) policy.Record {
	var fields map[string]json.RawMessage
	if kind == policy.KindPolicy && bytes.Contains(data, []byte(`"read_only"`)) && json.Unmarshal(data, &fields) == nil {
		for _, key := range shownKeys {
			delete(fields, key)
		}
		data, _ = json.Marshal(fields) // they have just been read as JSON
	}
	return policy.Decode(kind, data)
}

func (c *console) savePolicies(w writeCall) (edit.Outcome, any, error) {
	body, err := w.body()
	if err != nil {
		return edit.Outcome{}, nil, err
	}
	if body[0] != '[' {
		return w.add(decodeGiven(policy.KindPolicy, body))
	}
	if w.rev != 0 {
		return edit.Outcome{}, nil, badRequest("rev is for one row: in an array, give each row its own")
	}
	texts, err := policy.SplitRows(body)
	if err != nil {
		return edit.Outcome{}, nil, badRequest("the array %v", err)
	}
	if err := w.editor.CheckSaves(len(texts)); err != nil {
		return edit.Outcome{}, nil, err
	}
	request := edit.Request{Prune: w.prune}
	for _, text := range texts {
		request.Saves = append(request.Saves, decodeGiven(policy.KindPolicy, text))
	}
	c.summary(w.Context()) // notes each status, for the rows that this disables
	outcome, err := w.editor.Write(w.Context(), request)
	if err != nil {
		return outcome, nil, err
	}
	saved := make([]policy.Record, len(request.Saves))
	for i := range saved {
		saved[i] = justSaved(outcome.Effects[i].Record)
	}
	return outcome, longList{parts: inParts(saved, func(part []policy.Record) any { return part })}, nil
}
