package delivery

import (
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Routes is a route table with each route's counters at hand, so that the message path looks nothing up.
type Routes struct {
	*route.Table
	rows []Row // by Route.Number
}

// Row is a route with its counters.
type Row struct {
	*route.Route // nil on a message from the disk, which has yet to be judged

	Counters *tally.Counters
	outputs  []*tally.Output
	origin   message.Origin
	routes   *Routes
}

// Bind gives each route of a table its counters. Those of rows that are gone end once nothing of theirs is queued.
func Bind(table *route.Table, book *tally.Book) *Routes {
	r := &Routes{Table: table, rows: make([]Row, len(table.Routes()))}
	for number, route := range table.Routes() {
		counters := book.Open(route.ID, route.Pattern, route.Direction)
		r.rows[number] = Row{route, counters, nil, route.Origin, r}
		if route.Origin.Direction == message.In && !route.Inbound() { // the outputs are those of its route from the mesh
			continue
		}
		var types []string
		for _, output := range route.Outputs {
			types = append(types, output.Type())
		}
		r.rows[number].outputs = counters.SetOutputs(types)
	}
	book.Prune()
	return r
}

// Row returns the row of one of the table's routes.
func (r *Routes) Row(route *route.Route) *Row { return &r.rows[route.Number] }

// Output returns the counters of one of the row's outputs.
func (r *Row) Output(position int) *tally.Output { return r.outputs[position] }

// judge decides a waiting message's fate again, under these routes.
func (r *Routes) judge(origin message.Origin, record message.Record) Item {
	var m message.Message
	record.Read(&m)
	decision := r.Scope(origin).Decide(&m)
	return Item{Row: r.Row(decision.Route), Fate: decision.Fate, Why: decision.Why}
}
