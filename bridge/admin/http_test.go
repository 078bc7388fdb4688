package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/test/rig"
)

// These servers are stand-ins, written from each broker's API reference.

func check[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func adapterOn(t *testing.T, kind config.Word, path string, handler http.HandlerFunc) Adapter {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return New(config.Bridge{Admin: config.Admin{Kind: kind, URL: server.URL + path, Key: config.NewSecret("key"), Secret: config.NewSecret("hush")}}, "")
}

func TestEMQXIsListedPageByPage(t *testing.T) {
	pages := map[string]string{
		"1": `{"data": [{"clientid": "tug", "username": "ann", "connected_at": "2026-03-01T10:00:00.250+08:00", "ip_address": "::1", "port": 5001,
			"proto_ver": 5, "subscriptions_cnt": 0, "inflight_cnt": 3}], "meta": {"page": 1, "hasnext": true}}`,
		"2": `{"data": [{"clientid": "tug"}, {"clientid": "", "username": null, "proto_ver": 4}], "meta": {"page": 2, "hasnext": false}}`,
	}
	list, err := adapterOn(t, "emqx", "/api/v5/", func(w http.ResponseWriter, r *http.Request) {
		key, secret, _ := r.BasicAuth()
		check(t, "request", []string{r.URL.Path, r.FormValue("conn_state"), key, secret}, []string{"/api/v5/clients", "connected", "key", "hush"})
		fmt.Fprint(w, pages[r.FormValue("page")])
	}).List(t.Context())
	rig.Must(t, err)
	check(t, "list", list, List{Total: 2, Clients: []Client{
		{ID: "tug", Username: "ann", Address: "[::1]:5001", Protocol: "5", ConnectedAt: time.Date(2026, 3, 1, 2, 0, 0, 250e6, time.UTC), InFlight: 3},
		{Protocol: "3.1.1", Subscriptions: Unknown, InFlight: Unknown},
	}})
}

func TestRMQTTIsListedAndSaysWhenItMayBeCut(t *testing.T) {
	const row = `{"clientid": "tug", "username": "undefined", "connected_at": "2026-03-01 10:00:00", "ip_address": "10.0.0.7", "port": 5001,
		"proto_ver": 3, "subscriptions_cnt": 2, "inflight": 1}`
	for rows, total := range map[int]Count{1: 1, rmqttStockRows: Unknown} {
		list, err := adapterOn(t, "rmqtt", "", func(w http.ResponseWriter, r *http.Request) {
			check(t, "request", []string{r.URL.Path, r.FormValue("connected"), r.Header.Get("Authorization")}, []string{"/api/v1/clients", "true", "Bearer hush"})
			fmt.Fprint(w, "[", strings.Repeat(row+",", rows-1), row, "]")
		}).List(t.Context())
		rig.Must(t, err)
		check(t, "client", list.Clients[0], Client{
			ID: "tug", Address: "10.0.0.7:5001", Protocol: "3.1", ConnectedAt: time.Date(2026, 3, 1, 10, 0, 0, 0, time.Local), Subscriptions: 2, InFlight: 1,
		})
		check(t, "total", list.Total, total)
		check(t, "has a note", list.Note != "", total == Unknown)
	}
}

func TestAKickNamesOneClientWhateverItsID(t *testing.T) {
	for kind, root := range map[config.Word]string{"emqx": "/api/v5", "rmqtt": "/api/v1"} {
		requests := make(chan string, 10)
		adapter := adapterOn(t, kind, "", func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				rows := fmt.Sprintf(`[{"clientid": %q}]`, strings.TrimSuffix(r.FormValue("clientid"), " is offline"))
				fmt.Fprint(w, map[config.Word]string{"emqx": `{"data": ` + rows + `}`, "rmqtt": rows}[kind])
				return
			}
			requests <- r.Method + " " + r.RequestURI
			if strings.HasSuffix(r.URL.Path, "/gone") {
				w.WriteHeader(http.StatusNotFound)
			}
		})
		rig.Must(t, adapter.Kick(t.Context(), "a/../b?c#d e", false))
		check(t, "request", <-requests, "DELETE "+root+"/clients/a%2F..%2Fb%3Fc%23d%20e")
		check(t, "gone", errors.Is(adapter.Kick(t.Context(), "gone", false), ErrGone), true)
		<-requests
		unnameable := []string{"", "..", "tug is offline"}
		if kind == "rmqtt" {
			unnameable = append(unnameable, "offlines")
		}
		for _, id := range unnameable {
			check(t, "refused "+id, adapter.Kick(t.Context(), id, true) != nil && len(requests) == 0, true)
		}
	}
}

func TestHTTPFaultsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{http.StatusUnauthorized, "hush", "check admin.key"},
		{http.StatusNotFound, "", "no such path"},
		{http.StatusFound, "", "answered 302"},
		{http.StatusBadGateway, "", "answered 502"},
		{http.StatusOK, "<html>", "did not answer with a list"},
		{http.StatusOK, "null", "as EMQX 5 does"},
	} {
		_, err := adapterOn(t, "emqx", "", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}).List(t.Context())
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%d %s: got %v, want %q and no secret", c.status, c.body, err, c.want)
		}
	}
}
