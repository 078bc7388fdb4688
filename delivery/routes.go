package delivery

import (
	"sync/atomic"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Routes is a route table with each route's counters at hand, so that the message path looks nothing up.
type Routes struct {
	*route.Table
	book *tally.Book
	rows []atomic.Pointer[Row] // by Route.Number; nil until it is needed
}

// Row is a route with its counters.
type Row struct {
	*route.Route // nil on a message from the disk, which has yet to be judged

	Counters *tally.Counters
	outputs  []*tally.Output
	origin   message.Origin
	routes   *Routes
}

// Bind gives the routes of a table their counters. Those of rows that are gone end once nothing of theirs is queued.
// A plain row that has none yet gets them with its first message.
func Bind(table *route.Table, book *tally.Book) *Routes {
	r := &Routes{Table: table, book: book, rows: make([]atomic.Pointer[Row], len(table.Routes()))}
	for _, route := range table.Routes() {
		if len(route.Outputs) == 0 && route.StaleAfterMS == 0 && !book.Has(route.ID) {
			continue
		}
		row := r.Row(route)
		if route.Origin.Direction == message.In && !route.Inbound() { // the outputs are those of its route from the mesh
			continue
		}
		var types []string
		for _, output := range route.Outputs {
			types = append(types, output.Type())
		}
		row.outputs = row.Counters.SetOutputs(types)
	}
	book.Prune()
	return r
}

// Row returns the row of one of the table's routes.
func (r *Routes) Row(route *route.Route) *Row {
	if row := r.rows[route.Number].Load(); row != nil {
		return row
	}
	return r.open(route.Number)
}

func (r *Routes) open(number int) *Row {
	route := r.Routes()[number]
	r.rows[number].CompareAndSwap(nil, &Row{route, r.book.Open(route.ID, route.Pattern, route.Direction), nil, route.Origin, r})
	return r.rows[number].Load()
}

// Output returns the counters of one of the row's outputs.
func (r *Row) Output(position int) *tally.Output { return r.outputs[position] }

// unjudged returns the row as a message from the disk has it, which keeps no routes in memory.
func (r *Row) unjudged() *Row {
	if r.routes == nil {
		return r
	}
	return &Row{Counters: r.Counters, origin: r.origin}
}

// judge decides a waiting message's fate again, under these routes.
func (r *Routes) judge(origin message.Origin, record message.Record) Item {
	var m message.Message
	record.Read(&m)
	decision := r.Scope(origin).Decide(&m)
	return Item{Row: r.Row(decision.Route), Fate: decision.Fate, Why: decision.Why}
}
