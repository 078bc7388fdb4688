package private

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/port"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

// stranger is who joins the mesh if a step names no user. No list has that name.
var stranger = "stranger-" + rand.Text()

// Stack is a node with its router, and a broker for each of its bridges.
type Stack struct {
	// Config is the node's.
	Config *config.Config

	password string // of every user of the router
	undo     []func()
}

// Start runs a workspace's rows, rules and lists, none of which may be in error. Users are those who will join the mesh.
// Stop must follow, also after an error.
func (s *Stack) Start(ctx context.Context, mosquitto string, workspace node.Workspace, users []string) error {
	folder, err := os.MkdirTemp("", "sluice-test-")
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() { _ = os.RemoveAll(folder) })
	s.Config = isolate(workspace, folder)
	cfg := s.Config
	for i := range cfg.Bridges {
		broker := &Broker{Program: mosquitto}
		broker.Address, err = s.reserve()
		if err != nil {
			return err
		}
		s.undo, cfg.Bridges[i].Server = append(s.undo, broker.Stop), config.Server{Transport: config.TCP, Address: broker.Address}
		if err := broker.Start(ctx); err != nil {
			return err
		}
	}
	router, err := s.reserve()
	if err != nil {
		return err
	}
	cfg.Zenoh.Listen = []string{"tcp/" + router}
	if err := s.writeFiles(workspace.Snapshot.Rows, users); err != nil {
		return err
	}
	return s.runNode(ctx)
}

// isolate copies the settings that decide a message's fate, and none that leads to anything in service.
func isolate(workspace node.Workspace, folder string) *config.Config {
	from, snapshot := workspace.Config, workspace.Snapshot
	cfg := &config.Config{
		OrgID: from.OrgID, NodeID: 1, StateDir: filepath.Join(folder, "state"), MaxMessageSize: from.MaxMessageSize, BatchDelay: from.BatchDelay,
		Policies: config.Policies{File: filepath.Join(folder, "policies.json"), Forward: from.Policies.Forward},
		Zenoh:    config.Zenoh{Scope: from.Zenoh.Scope}, Spool: from.Spool, Cache: from.Cache, Identity: from.Identity, ROS2: from.ROS2,
		ACL:  config.ACL{Publishers: snapshot.Access.Publishers, Subscribers: snapshot.Access.Subscribers},
		HTTP: config.HTTP{Listen: "127.0.0.1:0"},
	}
	if from.Zenoh.UsersFile != "" || from.Zenoh.SubscriberACL != "" {
		cfg.Zenoh.UsersFile = filepath.Join(folder, "users")
	}
	for _, b := range from.Bridges {
		plain := config.NewBridge()
		plain.Name, plain.Version, plain.Entries, plain.Shared, plain.ClientIDPrefix, plain.Group = b.Name, b.Version, b.Entries, b.Shared, b.ClientIDPrefix, b.Group
		cfg.Bridges = append(cfg.Bridges, plain)
	}
	for _, rule := range snapshot.Rewrites {
		cfg.Rewrites = append(cfg.Rewrites, config.Rewrite{
			Position: new(int(rule.Position)), Action: config.Word(rule.Action), SourceTopic: rule.SourceTopic, DestTopic: rule.DestTopic,
			Re: config.Text(rule.Re), Enabled: rule.Enabled,
		})
	}
	return cfg
}

func (s *Stack) reserve() (string, error) {
	address, release, err := port.Reserve()
	if err == nil {
		s.undo = append(s.undo, release)
	}
	return address, err
}

func (s *Stack) writeFiles(rows []*policy.Row, users []string) error {
	cfg := s.Config
	ours := slices.DeleteFunc(append([]*policy.Row{}, rows...), func(row *policy.Row) bool {
		return !row.Enabled || row.Bridge != "" && !slices.Contains(cfg.Bridges.Names(), row.Bridge)
	})
	data, err := json.Marshal(ours)
	if err == nil {
		err = os.WriteFile(cfg.Policies.File, data, 0o600)
	}
	if err != nil || cfg.Zenoh.UsersFile == "" {
		return err
	}
	s.password = rand.Text()
	var logins []byte
	for _, user := range append(slices.Clip(users), stranger) {
		logins = fmt.Appendf(logins, "%s:%s\n", user, s.password)
	}
	return os.WriteFile(cfg.Zenoh.UsersFile, logins, 0o600)
}

func (s *Stack) runNode(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = node.Run(running, s.Config, zap.NewNop(), io.Discard)
	}()
	s.undo = append(s.undo, func() {
		stop()
		<-ended
	})
	client := &http.Client{Transport: new(http.Transport), Timeout: startTime} // with no proxy
	defer client.CloseIdleConnections()
	return await(ctx, "the private node", ended, func() error { return fmt.Errorf("the private node has ended: %w", failure) }, func() error { return s.unready(client) })
}

// unready asks for each row's status too, since a node is ready once one of its brokers is.
func (s *Stack) unready(client *http.Client) error {
	api, err := state.ReadLocalAPI(s.Config.StateDir)
	if err != nil {
		return err
	}
	get := func(path string, into any) error {
		request, _ := http.NewRequest(http.MethodGet, api.URL+"/api/v1"+path, nil)
		request.Header.Set("Authorization", "Bearer "+api.Token)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return json.NewDecoder(response.Body).Decode(into)
	}
	var status struct{ Ready bool }
	var rows []struct {
		policy.Stored
		Pattern string
	}
	if err := cmp.Or(get("/status", &status), get("/policies", &rows)); err != nil {
		return err
	}
	for _, row := range rows {
		if row.Status != policy.Active {
			return fmt.Errorf("%s is %s: %s", row.Pattern, row.Status, row.StatusDetail)
		}
	}
	if !status.Ready {
		return errors.New("it has not reached its broker or its router")
	}
	return nil
}

// Join opens a session with the router, as one of the users or, with "", as somebody whom no list names.
func (s *Stack) Join(user string) (mesh.Session, error) {
	client := node.MeshClient(s.Config.Zenoh)
	if s.password != "" {
		client.Username, client.Password = cmp.Or(user, stranger), s.password
	}
	return client.Open()
}

// Stop ends all that Start began.
func (s *Stack) Stop() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}
