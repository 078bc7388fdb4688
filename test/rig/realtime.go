package rig

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/jackc/pgx/v5"
)

// realtimeFeed tells of each change to a table that the migrations published, as replication would.
const realtimeFeed = `
create schema rig;
create function rig.tell() returns trigger language plpgsql as $$
begin
  perform pg_notify('realtime', json_build_object('schema', tg_table_schema, 'table', tg_table_name, 'type', tg_op, 'record', new)::text);
  return null;
end $$;
do $$
declare name text;
begin
  for name in select tablename from pg_publication_tables where pubname = 'supabase_realtime' loop
    execute format('create trigger tell after insert or update on public.%I for each row execute function rig.tell()', name);
  end loop;
end $$`

// Realtime is a mock of Supabase Realtime's postgres_changes, fed by the real database.
// It checks the key, the publication and the filter, but neither the token nor row-level security.
type Realtime struct {
	project *Supabase

	mutex   sync.Mutex
	refused bool
	sockets map[*websocket.Conn]subscription
}

type subscription struct {
	topic, token string
	Schema       string `json:"schema"`
	Table        string `json:"table"`
	Filter       string `json:"filter"`
}

type phoenixFrame struct {
	Topic   string  `json:"topic"`
	Event   string  `json:"event"`
	Ref     *string `json:"ref"`
	Payload any     `json:"payload"`
}

func startRealtime(project *Supabase) *Realtime {
	r := &Realtime{project: project, sockets: map[*websocket.Conn]subscription{}}
	project.Exec(realtimeFeed)
	ctx, cancel := context.WithCancel(context.Background())
	project.t.Cleanup(cancel)
	feed, err := pgx.ConnectConfig(ctx, project.Pool.Config().ConnConfig)
	Must(project.t, err)
	_, err = feed.Exec(ctx, "listen realtime")
	Must(project.t, err)
	go func() {
		defer func() { _ = feed.Close(ctx) }()
		for {
			change, err := feed.WaitForNotification(ctx)
			if err != nil {
				return
			}
			r.publish(ctx, json.RawMessage(change.Payload))
		}
	}()
	return r
}

func (r *Realtime) publish(ctx context.Context, data json.RawMessage) {
	var change struct {
		Schema, Table string
		Record        map[string]any
	}
	_ = json.Unmarshal(data, &change)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for conn, wanted := range r.sockets {
		column, value, filtered := strings.Cut(wanted.Filter, "=eq.")
		if wanted.Schema == change.Schema && wanted.Table == change.Table && (!filtered || change.Record[column] == value) {
			_ = wsjson.Write(ctx, conn, phoenixFrame{Topic: wanted.topic, Event: "postgres_changes", Payload: map[string]any{"ids": []int{1}, "data": data}})
		}
	}
}

// ServeHTTP serves one client's socket.
func (r *Realtime) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if key := request.URL.Query().Get("apikey"); key != r.project.PublishableKey && key != r.project.SecretKey {
		http.Error(w, "unknown key", http.StatusUnauthorized)
		return
	}
	conn, err := websocket.Accept(w, request, nil)
	if err != nil {
		return
	}
	defer func() {
		_ = conn.CloseNow()
		r.mutex.Lock()
		defer r.mutex.Unlock()
		delete(r.sockets, conn)
	}()
	for ctx := request.Context(); ; {
		var payload joinPayload
		frame := phoenixFrame{Payload: &payload}
		if wsjson.Read(ctx, conn, &frame) != nil || !r.answer(ctx, conn, frame, payload) {
			return
		}
	}
}

type joinPayload struct {
	Token  string `json:"access_token"`
	Config struct {
		Changes []subscription `json:"postgres_changes"`
	} `json:"config"`
}

// answer handles one frame, and says whether the socket stays open.
func (r *Realtime) answer(ctx context.Context, conn *websocket.Conn, frame phoenixFrame, payload joinPayload) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.refused {
		return false
	}
	if wanted, joined := r.sockets[conn]; joined && frame.Event == "access_token" {
		wanted.token = payload.Token
		r.sockets[conn] = wanted
		return true
	}
	_ = wsjson.Write(ctx, conn, phoenixFrame{frame.Topic, "phx_reply", frame.Ref, map[string]any{"status": "ok", "response": struct{}{}}})
	if frame.Event != "phx_join" || len(payload.Config.Changes) != 1 {
		return true
	}
	wanted := payload.Config.Changes[0]
	wanted.topic, wanted.token = frame.Topic, payload.Token
	outcome := map[string]string{"extension": "postgres_changes", "status": "error", "message": "Unable to subscribe to changes with given parameters"}
	if r.project.Query("select from pg_publication_tables where (schemaname, tablename) = ($1, $2)", wanted.Schema, wanted.Table).Scan() == nil {
		r.sockets[conn] = wanted
		outcome["status"], outcome["message"] = "ok", "Subscribed to PostgreSQL"
	}
	return wsjson.Write(ctx, conn, phoenixFrame{Topic: frame.Topic, Event: "system", Payload: outcome}) == nil
}

// Subscribers returns the latest access token of each client that is subscribed to an org.
func (r *Realtime) Subscribers(org string) (tokens []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, wanted := range r.sockets {
		if wanted.Filter == "org_id=eq."+org {
			tokens = append(tokens, wanted.token)
		}
	}
	return tokens
}

// Cut closes every subscribed socket. New ones are taken.
func (r *Realtime) Cut() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for conn := range r.sockets {
		_ = conn.CloseNow()
	}
	clear(r.sockets)
}

// Stop cuts every socket, and hangs up on new ones until Start.
func (r *Realtime) Stop() {
	r.mutex.Lock()
	r.refused = true
	r.mutex.Unlock()
	r.Cut()
}

// Start undoes Stop.
func (r *Realtime) Start() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.refused = false
}
