package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

// defaultEncoding is what Zenoh reports for a sample that has none.
const defaultEncoding = "zenoh/bytes"

var onLoopback = strings.NewReplacer("/0.0.0.0:", "/127.0.0.1:", "/[::]:", "/[::1]:")

func (w *watcher) meshClient(cfg *config.Config) (client *zenoh.Client, err error) {
	client = &zenoh.Client{Endpoints: cfg.Zenoh.Connect, File: cfg.Zenoh.Config}
	if len(cfg.Zenoh.Listen) > 0 && !w.command.Flags().Changed(zenohConnectFlag.name) {
		client.Endpoints = []string{onLoopback.Replace(cfg.Zenoh.Listen[0])}
	}
	// The broker's configured login is not for the router, but one on the command line is.
	client.Username, _ = w.command.Flags().GetString("username")
	if client.Username != "" {
		client.Password, err = cfg.Bridges[0].Password.Read()
	}
	return client, err
}

func (w *watcher) listenInMesh(ctx context.Context, filters []string) error {
	cfg, store, err := w.openStore()
	if err != nil {
		return err
	}
	workspace, err := node.LoadWorkspace(ctx, cfg, store)
	if err != nil {
		say(os.Stderr, "no rewrite rule is applied, because %s", err.Error())
		workspace, err = node.Compile(cfg, policy.Snapshot{})
		if err != nil {
			return err
		}
	}
	client, err := w.meshClient(cfg)
	if err != nil {
		return err
	}
	session, err := client.Open()
	if err != nil {
		return err
	}
	defer session.Close()
	for _, filter := range filters {
		if rule := workspace.Subscribe.Find([]byte(filter)); rule != nil {
			renamed, err := rule.Apply(nil, []byte(filter), policy.Sender{Username: []byte(client.Username), ClientID: []byte(w.clientID)})
			if err != nil {
				return usagef("the rewrite rule for %s needs --username or --client-id", rule.SourceTopic)
			}
			filter = string(renamed)
		}
		if err := checkFilters([]string{filter}); err != nil {
			return err
		}
		_, plain := topic.SplitPrefix([]byte(filter)) // the mesh has no groups
		if err := w.subscribeInMesh(ctx, session, workspace, string(plain)); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// subscribeInMesh subscribes to the keys of a filter's topics, and to those of the ROS topics that it matches.
func (w *watcher) subscribeInMesh(ctx context.Context, session *zenoh.Session, workspace node.Workspace, filter string) error {
	feed, cfg := zenoh.Live, workspace.Config
	if w.history {
		feed = zenoh.WithHistory
	}
	rosFilter := strings.TrimPrefix(filter, "/")
	rosKeys := key.Expression(strconv.Itoa(cfg.ROS2.DomainID), rosFilter)
	if !strings.HasSuffix(filter, "#") {
		rosKeys += "/*/*" // the type and its hash
	}
	// One sample can lie in both expressions, so each subscription takes only its own kind.
	receiver := func(forROS bool) func(zenoh.Received) {
		return func(sample zenoh.Received) {
			s := meshSighting(sample, workspace)
			isROS := s.Type != "" && topic.Covers(rosFilter, s.Topic[1:])
			if isROS == forROS {
				w.see(ctx, s)
			}
		}
	}
	keys := key.Expression(cfg.Zenoh.Scope, filter)
	if err := cmp.Or(session.Subscribe(keys, feed, receiver(false)), session.Subscribe(rosKeys, feed, receiver(true)), session.Sync()); err != nil {
		return err
	}
	say(os.Stderr, "subscribed to %s in the mesh", keys)
	return nil
}

func meshSighting(sample zenoh.Received, workspace node.Workspace) sighting {
	s := sighting{Key: string(sample.Key), Deleted: sample.Deleted}
	decoded, err := workspace.Catalog.Decode(s.Key, sample.Payload)
	s.Message = decoded.Message
	if err != nil {
		s.setPayload(sample.Payload)
	}
	if !errors.Is(err, ros2.ErrNotROS) {
		s.Topic, s.Type = decoded.Topic, decoded.Type
		return s
	}
	var ours bool
	s.Topic, ours = key.Topic(workspace.Config.Zenoh.Scope, s.Key)
	if !ours {
		s.Topic = s.Key
	}
	if encoding := string(sample.Encoding); encoding != defaultEncoding {
		s.ContentType = strings.TrimPrefix(encoding, defaultEncoding+";")
	}
	s.Properties = render.ReadAttachment(sample.Attachment)
	s.Retain = len(s.Properties) > 0 && s.Properties[0][0] == render.RetainName
	return s
}
