package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

// MaxSaves is the most rows in one write, which holds several copies of each beside all that the node needs.
const MaxSaves = 50_000

// A writeCall is a call that changes the store, with what its query asks.
type writeCall struct {
	call
	editor edit.Editor
	rev    int64
	// report answers with the edit.Outcome in place of the record.
	report bool
	prune  bool
}

// A writeEndpoint returns what its write did, and the answer for a caller that asked for no report.
type writeEndpoint func(writeCall) (outcome edit.Outcome, plain any, err error)

// writes gives an endpoint the parameters that every write takes.
func (c *console) writes(write writeEndpoint) endpoint {
	return func(call call) (any, error) {
		w, err := c.newWriteCall(call)
		if err != nil {
			return nil, err
		}
		outcome, plain, err := write(w)
		if errors.Is(err, policy.ErrForbidden) && call.who.store == c.Store {
			err = fmt.Errorf("%w: the token acts as the bridge's Supabase user, so sign in with an admin's email instead", err)
		}
		if err != nil {
			return nil, err
		}
		if !w.editor.DryRun {
			c.catalog.wrote(call.Context())
		}
		if w.report {
			return outcome, nil
		}
		return plain, nil
	}
}

func (c *console) newWriteCall(call call) (writeCall, error) {
	w := writeCall{call: call, editor: edit.Editor{Store: call.who.store, Author: call.who.name, Compile: c.Compile, MaxSaves: MaxSaves}}
	values, err := call.parameters("force", "dry_run", "report", "rev", "prune")
	if err != nil {
		return w, err
	}
	for name, into := range map[string]*bool{"force": &w.editor.Force, "dry_run": &w.editor.DryRun, "report": &w.report, "prune": &w.prune} {
		*into, err = strconv.ParseBool(cmp.Or(values[name]...))
		if err != nil && values.Has(name) {
			return w, badRequest("%s must be true or false", name)
		}
	}
	w.rev, err = strconv.ParseInt(values.Get("rev"), 10, 64)
	if values.Has("rev") && (err != nil || w.rev < 1) {
		return w, badRequest("rev must be the number that the last read gave")
	}
	w.report = w.report || w.editor.DryRun
	if w.report {
		w.editor.LiveTopics = c.view.TopicNames
	}
	return w, nil
}

func (w writeCall) body() (body json.RawMessage, err error) {
	data, err := readBody(w.Request)
	if err == nil && !json.Valid(data) {
		err = decodeJSON(data, &body) // for its account of the fault
	}
	return bytes.TrimSpace(data), err
}

// one writes a single record, and returns it as it is stored.
func (w writeCall) one(request edit.Request) (edit.Outcome, any, error) {
	if w.prune {
		return edit.Outcome{}, nil, badRequest("prune is for an array of rows")
	}
	outcome, err := w.editor.Write(w.Context(), request)
	if err != nil || request.Deletes != nil {
		return outcome, nil, err
	}
	return outcome, justSaved(outcome.Effects[0].Record), nil
}

// justSaved leaves out what the store says of the nodes, which the next read knows better.
func justSaved(record policy.Record) policy.Record {
	if row, isRow := record.(*policy.Row); isRow && (row.Enabled || row.Status == "") {
		row.Status, row.StatusDetail = policy.Pending, ""
	}
	return record
}

// replace, patch and remove serve PUT, PATCH and DELETE on a kind of record.

func (c *console) replace(kind policy.Kind) endpoint {
	return c.writesTo(kind, func(w writeCall, ref edit.Ref) (edit.Request, error) {
		body, err := w.body()
		if err != nil {
			return edit.Request{}, err
		}
		record := decodeGiven(kind, body)
		record.Meta().ID, record.Meta().Rev = ref.ID, cmp.Or(ref.Rev, record.Meta().Rev)
		return edit.Request{Saves: []policy.Record{record}}, nil
	})
}

func (c *console) patch(kind policy.Kind) endpoint {
	return c.writesTo(kind, func(w writeCall, ref edit.Ref) (edit.Request, error) {
		body, err := w.body()
		if err != nil {
			return edit.Request{}, err
		}
		if body[0] != '{' {
			return edit.Request{}, badRequest(`the body must be an object with the fields to set, such as {"enabled": false}`)
		}
		ref.Rev = cmp.Or(ref.Rev, policy.Decode(kind, body).Meta().Rev)
		return edit.Request{Patches: []edit.Patch{{Ref: ref, Fields: body}}}, nil
	})
}

func (c *console) remove(kind policy.Kind) endpoint {
	return c.writesTo(kind, func(_ writeCall, ref edit.Ref) (edit.Request, error) {
		return edit.Request{Deletes: []edit.Ref{ref}}, nil
	})
}

// writesTo serves a write to the record that the path names.
func (c *console) writesTo(kind policy.Kind, requestOf func(writeCall, edit.Ref) (edit.Request, error)) endpoint {
	return c.writes(func(w writeCall) (edit.Outcome, any, error) {
		request, err := requestOf(w, edit.Ref{Kind: kind, ID: w.PathValue("id"), Rev: w.rev})
		if err == nil && kind == policy.KindPolicy {
			err = c.checkEditable(w.call)
		}
		if err != nil {
			return edit.Outcome{}, nil, err
		}
		return w.one(request)
	})
}

// add serves a POST of one record.
func (w writeCall) add(record policy.Record) (edit.Outcome, any, error) {
	record.Meta().Rev = cmp.Or(w.rev, record.Meta().Rev)
	outcome, saved, err := w.one(edit.Request{Saves: []policy.Record{record}, OnlyNew: true})
	return outcome, created{saved}, err
}
