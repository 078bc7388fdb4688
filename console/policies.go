package console

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
)

// disabled is what the status filter and the summary call a row that is not enabled, whatever status it keeps.
const disabled = "disabled"

var groups = []string{string(policy.Active), string(policy.Pending), string(policy.Error), disabled}

func (r shownRow) group() string {
	if !r.Enabled {
		return disabled
	}
	return string(r.Status)
}

func (c *console) listPolicies(call call) (any, error) {
	values, page, err := call.paged("q", "status")
	if err != nil {
		return nil, err
	}
	search, group := strings.ToLower(values.Get("q")), values.Get("status")
	if group != "" && !slices.Contains(groups, group) {
		return nil, badRequest("status cannot be %q: %s", group, text.Choices(groups))
	}
	s := c.livePolicies(call.Context())
	rows := slices.DeleteFunc(c.policies(s), func(row shownRow) bool {
		return group != "" && row.group() != group || !mentions(search, row.Pattern, row.Bridge, row.StatusDetail)
	})
	call.tellTotal(len(rows))
	rows = pageOf(page, rows)
	s.count(rows)
	return rows, nil
}

type policySummary struct {
	Total        int               `json:"total"`
	Counts       map[string]int    `json:"counts"`
	Warnings     int               `json:"warnings"` // active rows with a detail
	Crossings    []policy.Crossing `json:"crossings"`
	StoreProblem string            `json:"store_problem,omitempty"`
}

func (c *console) summarizePolicies(call call) (any, error) {
	s := c.livePolicies(call.Context())
	summary := policySummary{Counts: map[string]int{}, Crossings: []policy.Crossing{}, StoreProblem: s.problem}
	for _, group := range groups {
		summary.Counts[group] = 0
	}
	for _, row := range c.policies(s) {
		summary.Total++
		summary.Counts[row.group()]++
		if row.group() == string(policy.Active) && row.StatusDetail != "" {
			summary.Warnings++
		}
	}
	for _, node := range s.nodes {
		for _, crossing := range node.Crossings {
			if !slices.Contains(summary.Crossings, crossing) {
				summary.Crossings = append(summary.Crossings, crossing)
			}
		}
	}
	return summary, nil
}

func (c *console) findPolicy(call call) (shownRow, error) {
	s := c.livePolicies(call.Context())
	rows := c.policies(s)
	at := slices.IndexFunc(rows, func(row shownRow) bool { return row.ID == call.PathValue("id") })
	if at < 0 {
		return shownRow{}, failf(http.StatusNotFound, "there is no such policy: it may have been deleted")
	}
	s.count(rows[at : at+1])
	return rows[at], nil
}

func (c *console) getPolicy(call call) (any, error) { return c.findPolicy(call) }

// checkEditable leaves a row that it does not know to the store, which may be ahead of the catalog.
func (c *console) checkEditable(call call) error {
	if row, _ := c.findPolicy(call); row.ReadOnly {
		return badRequest("this policy is part of the configuration: edit it there, and restart")
	}
	return nil
}

// A givenRow is a row in a request. It may be one that the API gave out.
type givenRow struct{ policy.Row }

func (g *givenRow) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if bytes.Contains(data, []byte(`"read_only"`)) && json.Unmarshal(data, &fields) == nil {
		for _, key := range shownKeys {
			delete(fields, key)
		}
		data, _ = json.Marshal(fields) // they have just been read as JSON
	}
	return g.Row.UnmarshalJSON(data)
}

func (c *console) save(call call, rows ...policy.Row) ([]policy.Row, error) {
	saved, err := call.who.store.Save(call.Context(), rows)
	if err != nil {
		return nil, c.explainWrite(call, err)
	}
	c.catalog.wrote(call.Context())
	for i := range saved {
		if saved[i].Enabled || saved[i].Status == "" {
			saved[i].Status, saved[i].StatusDetail = policy.Pending, ""
		}
	}
	return append([]policy.Row{}, saved...), nil
}

func (c *console) savePolicies(call call) (any, error) {
	var body json.RawMessage
	if err := readJSON(call.Request, &body); err != nil {
		return nil, err
	}
	if body[0] != '[' {
		return c.createPolicy(call, body)
	}
	var given []givenRow
	if err := json.Unmarshal(body, &given); err != nil {
		return nil, badRequest("%v", err)
	}
	rows := make([]policy.Row, len(given))
	for i, row := range given {
		if err := row.Check(); err != nil {
			return nil, badRequest("row %d: %v", i+1, err)
		}
		rows[i] = row.Row
	}
	c.policies(c.livePolicies(call.Context())) // notes each status, for the rows that this disables
	return c.save(call, rows...)
}

// createPolicy refuses a pattern that is taken, where Store.Save would overwrite that row.
func (c *console) createPolicy(call call, body json.RawMessage) (any, error) {
	var given givenRow
	if err := given.UnmarshalJSON(body); err != nil {
		return nil, badRequest("%v", err)
	}
	if given.ID == "" {
		now, err := c.Store.Load(call.Context())
		if err != nil {
			now = c.catalog.snapshot(call.Context())
		}
		if slices.ContainsFunc(now.Rows, func(row policy.Row) bool { return row.Pattern == given.Pattern && row.Bridge == given.Bridge }) {
			return nil, failf(http.StatusConflict, "a policy for %s already exists: edit that one", given.Name())
		}
	}
	saved, err := c.save(call, given.Row)
	if err != nil {
		return nil, err
	}
	return created{saved[0]}, nil
}

func (c *console) replacePolicy(call call) (any, error) {
	var given givenRow
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	if err := c.checkEditable(call); err != nil {
		return nil, err
	}
	given.ID = call.PathValue("id")
	saved, err := c.save(call, given.Row)
	if err != nil {
		return nil, err
	}
	return saved[0], nil
}

func (c *console) deletePolicy(call call) (any, error) {
	if err := c.checkEditable(call); err != nil {
		return nil, err
	}
	return nil, c.afterWrite(call, call.who.store.Delete(call.Context(), []string{call.PathValue("id")}))
}
