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
	search := strings.ToLower(values.Get("q"))
	found := slices.DeleteFunc(slices.Clone(list.Clients), func(client command.Client) bool {
		return !mentions(search, client.ID, client.Username, client.Address)
	})
	return clientsAnswer{
		Bridge: list.Bridge, Known: len(list.Clients), Connected: list.Total, Total: len(found), Offset: page.offset,
		Clients: pageOf(page, found), Note: list.Note, Problem: list.Problem, KickProblem: list.KickProblem,
	}, nil
}

func (c *console) kick(call call) (any, error) {
	var given struct {
		Bridge string   `json:"bridge"`
		IDs    []string `json:"ids"`
	}
	if err := readJSON(call.Request, &given); err != nil {
		return nil, err
	}
	if len(given.IDs) == 0 || len(given.IDs) > maxKicked {
		return nil, badRequest("ids must list from 1 to %d clients", maxKicked)
	}
	list, err := c.clientList(call, given.Bridge)
	if err != nil {
		return nil, err
	}
	if list.KickProblem != "" {
		return nil, badRequest("%s", list.KickProblem)
	}
	// Only listed clients: a takeover of any other id would destroy the session of a device that is offline.
	listed := make(map[string]bool, len(list.Clients))
	for _, client := range list.Clients {
		listed[client.ID] = true
	}
	var ids []string
	var outcomes []command.Kicked
	for _, id := range slices.Compact(slices.Sorted(slices.Values(given.IDs))) {
		if listed[id] {
			ids = append(ids, id)
		} else {
			outcomes = append(outcomes, command.Kicked{ID: id, Error: "it is not among the connected clients"})
		}
	}
	if ids == nil {
		return outcomes, nil
	}
	kicked, err := c.view.Commands.Kick(call.Context(), list.Bridge, ids)
	return append(kicked, outcomes...), err
}
