package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/statepub/command"
)

const maxKicked = 500

type clientsAnswer struct {
	Bridge      string           `json:"bridge"`
	Known       int              `json:"known"`
	Unconfirmed int              `json:"unconfirmed"` // of those known
	Connected   admin.Count      `json:"connected"`
	Total       int              `json:"total"` // that the search finds
	Offset      int              `json:"offset"`
	Clients     []command.Client `json:"clients"`
	Note        string           `json:"note,omitempty"`
	Problem     string           `json:"problem,omitempty"`
	KickProblem string           `json:"kick_problem,omitempty"`
}

func (c *console) clientList(call call, name string) (*command.ClientList, error) {
	bridge, err := c.bridge(name)
	if err != nil {
		return nil, err
	}
	list, err := c.view.Clients(call.Context(), bridge.Name)
	return cmp.Or(list, &command.ClientList{Bridge: bridge.Name, Total: admin.Unknown, Problem: "no live node has listed this broker's clients yet"}), err
}

func (c *console) listClients(call call) (any, error) {
	values, page, err := call.paged("bridge", "q")
	if err != nil {
		return nil, err
	}
	list, err := c.clientList(call, values.Get("bridge"))
	if err != nil {
		return nil, err
	}
	search := strings.ToLower(searchOf(values))
	var found []*command.Client
	unconfirmed := 0
	for i, client := range list.Clients {
		if mentions(search, client.ID, client.Username, client.Address) {
			found = append(found, &list.Clients[i])
		}
		if client.Unconfirmed {
			unconfirmed++
		}
	}
	around := clientsAnswer{
		Bridge: list.Bridge, Known: len(list.Clients), Unconfirmed: unconfirmed, Connected: list.Total, Total: len(found), Offset: page.offset,
		Clients: []command.Client{}, Note: list.Note, Problem: list.Problem, KickProblem: list.KickProblem,
	}
	return longList{inParts(pageOf(page, found), func(part []*command.Client) any { return part }), around, "clients"}, nil
}

func (c *console) kick(call call) (any, error) {
	var given struct {
		Bridge string   `json:"bridge"`
		IDs    []string `json:"ids"`
		Force  bool     `json:"force"`
	}
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	if len(given.IDs) == 0 || len(given.IDs) > maxKicked {
		return nil, badRequest("ids must list from 1 to %d clients", maxKicked)
	}
	if slices.Contains(given.IDs, "") {
		return nil, badRequest("ids must not hold an empty id: a client without one cannot be named")
	}
	list, err := c.clientList(call, given.Bridge)
	if err != nil {
		return nil, err
	}
	if list.KickProblem != "" {
		return nil, badRequest("%s", list.KickProblem)
	}
	return c.view.Commands.Kick(call.Context(), list.Bridge, slices.Compact(slices.Sorted(slices.Values(given.IDs))), given.Force)
}
