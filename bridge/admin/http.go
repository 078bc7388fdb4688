package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswer      = 256 << 20
	emqxPage       = 1000
	rmqttStockRows = 10_000 // the default of its max_row_limit
)

var errNotFound = errors.New("the broker's HTTP API has no such path: check admin.url and admin.kind")

// A restAPI is what EMQX and rmqtt have in common.
type restAPI struct {
	base      string
	authorize func(*http.Request) error
	client    *http.Client
}

func newRestAPI(address, root string, authorize func(*http.Request) error) restAPI {
	return restAPI{
		base:      strings.TrimSuffix(strings.TrimRight(address, "/"), root) + root,
		authorize: authorize,
		client: &http.Client{
			Timeout:       requestTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

func (a restAPI) Run(ctx context.Context) {
	<-ctx.Done()
	a.client.CloseIdleConnections()
}

// call decodes the answer into a pointer, unless that is nil.
func (a restAPI) call(ctx context.Context, method, path string, into any) error {
	request, err := http.NewRequestWithContext(ctx, method, a.base+path, nil)
	if err != nil {
		return errors.New("admin.url is not a valid address")
	}
	if err := a.authorize(request); err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return fmt.Errorf("the broker's HTTP API at %s does not answer: check admin.url (%w)", request.URL.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("the broker's HTTP API refused the login (%d): check admin.key and admin.secret", code)
	case code == http.StatusNotFound:
		return errNotFound
	case code >= http.StatusMultipleChoices:
		return fmt.Errorf("the broker's HTTP API answered %d %s: check admin.url and the broker's log", code, http.StatusText(code))
	case into == nil:
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(into); err != nil {
		return fmt.Errorf("the broker's HTTP API did not answer with a list of clients: check admin.url and admin.kind (%w)", err)
	}
	return nil
}

// kick asks first whether the client is connected, since both brokers would end an offline session too.
func (a restAPI) kick(ctx context.Context, id string, find func(query string) ([]clientRow, error)) error {
	if id == "" || id == "." || id == ".." {
		return errors.New("the broker's HTTP API cannot name a client with this id")
	}
	rows, err := find("clientid=" + url.QueryEscape(id))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(rows, func(row clientRow) bool { return row.ID == id }) {
		return ErrGone
	}
	err = a.call(ctx, http.MethodDelete, "/clients/"+url.PathEscape(id), nil)
	if errors.Is(err, errNotFound) {
		return ErrGone
	}
	return err
}

// clientRow has the fields of both brokers.
type clientRow struct {
	ID            string `json:"clientid"`
	Username      string `json:"username"`
	Host          string `json:"ip_address"`
	Port          int    `json:"port"`
	Level         int    `json:"proto_ver"`
	ConnectedAt   string `json:"connected_at"`
	Subscriptions *Count `json:"subscriptions_cnt"`
	InFlightEMQX  *Count `json:"inflight_cnt"`
	InFlightRMQTT *Count `json:"inflight"`
}

func (r clientRow) client(timeLayout string) Client {
	unknown := Unknown
	client := Client{
		ID: r.ID, Username: r.Username, Protocol: protocolName(r.Level),
		Subscriptions: *cmp.Or(r.Subscriptions, &unknown), InFlight: *cmp.Or(r.InFlightEMQX, r.InFlightRMQTT, &unknown),
	}
	if r.Host != "" {
		client.Address = net.JoinHostPort(r.Host, strconv.Itoa(r.Port))
	}
	client.ConnectedAt, _ = time.ParseInLocation(timeLayout, r.ConnectedAt, time.Local) // zero is "not told"
	return client
}

type emqx struct{ restAPI }

func newEMQX(settings config.Admin) emqx {
	return emqx{newRestAPI(settings.URL, "/api/v5", func(request *http.Request) error {
		key, keyErr := settings.Key.Read()
		secret, secretErr := settings.Secret.Read()
		request.SetBasicAuth(key, secret)
		return errors.Join(keyErr, secretErr)
	})}
}

func (e emqx) List(ctx context.Context) (List, error) {
	list, seen := List{Total: Unknown}, map[string]bool{}
	for page := 1; page <= MaxClients/emqxPage; page++ {
		var answer struct {
			Data []clientRow `json:"data"`
			Meta *struct {
				HasNext bool  `json:"hasnext"`
				Count   Count `json:"count"`
			} `json:"meta"`
		}
		if err := e.call(ctx, http.MethodGet, fmt.Sprintf("/clients?conn_state=connected&limit=%d&page=%d", emqxPage, page), &answer); err != nil {
			return List{}, err
		}
		if answer.Meta == nil {
			return List{}, errors.New("the broker's HTTP API did not answer as EMQX 5 does: check admin.url and admin.kind")
		}
		for _, row := range answer.Data {
			if !seen[row.ID] || row.ID == "" { // pages shift as clients come and go
				seen[row.ID], list.Clients = true, append(list.Clients, row.client(time.RFC3339))
			}
		}
		if !answer.Meta.HasNext {
			list.Total = Count(len(list.Clients))
			return list, nil
		}
		list.Total = cmp.Or(answer.Meta.Count, Unknown)
	}
	list.Note = fmt.Sprintf("Only the first %d clients are listed.", MaxClients)
	return list, nil
}

func (e emqx) Kick(ctx context.Context, id string, _ bool) error {
	return e.kick(ctx, id, func(query string) ([]clientRow, error) {
		var answer struct {
			Data []clientRow `json:"data"`
		}
		err := e.call(ctx, http.MethodGet, "/clients?conn_state=connected&"+query, &answer)
		return answer.Data, err
	})
}

type rmqtt struct{ restAPI }

func newRMQTT(settings config.Admin) rmqtt {
	return rmqtt{newRestAPI(settings.URL, "/api/v1", func(request *http.Request) error {
		token, err := cmp.Or(settings.Secret, settings.Key).Read()
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		return err
	})}
}

// List takes one request: rmqtt has no pages, and cuts the list at its max_row_limit.
func (r rmqtt) List(ctx context.Context) (List, error) {
	var rows []clientRow
	if err := r.call(ctx, http.MethodGet, fmt.Sprintf("/clients?connected=true&_limit=%d", MaxClients), &rows); err != nil {
		return List{}, err
	}
	list := List{Total: Count(len(rows))}
	for _, row := range rows[:min(len(rows), MaxClients)] {
		if row.Username == "undefined" {
			row.Username = ""
		}
		list.Clients = append(list.Clients, row.client(time.DateTime))
	}
	if len(rows) == rmqttStockRows || len(rows) >= MaxClients {
		list.Total, list.Note = Unknown, "The list may be cut short by max_row_limit in rmqtt-http-api.toml."
	}
	return list, nil
}

func (r rmqtt) Kick(ctx context.Context, id string, _ bool) error {
	if strings.Trim(id, "/") == "offlines" {
		return errors.New("to rmqtt's HTTP API this id means every offline session, so the client cannot be disconnected alone")
	}
	return r.kick(ctx, id, func(query string) (rows []clientRow, err error) {
		err = r.call(ctx, http.MethodGet, "/clients?connected=true&"+query, &rows)
		return rows, err
	})
}
