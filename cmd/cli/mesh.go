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

// joinMesh opens a session with the router.
func (s *settings) joinMesh(cfg *config.Config) (_ *zenoh.Session, err error) {
	settings := cfg.Zenoh
	if s.command.Flags().Changed(zenohConnectFlag.name) {
		settings.Listen = nil
	}
	client := node.MeshClient(settings)
	// The broker's configured login is not for the router, but one on the command line is.
	client.Username = s.meshUser()
	if client.Username != "" {
		client.Password, err = cfg.Bridges[0].Password.Read()
		if err != nil {
			return nil, err
		}
	}
	return client.Open()
}

func (s *settings) meshUser() string {
	name, _ := s.command.Flags().GetString("username")
	return name
}

// meshWorkspace is workspace for a client of the mesh, which may have no right to read the policies.
func (s *settings) meshWorkspace(ctx context.Context) (node.Workspace, error) {
	cfg, store, err := s.openStore()
	if err != nil {
		return node.Workspace{}, err
	}
	workspace, err := node.LoadWorkspace(ctx, cfg, store)
	if err != nil {
		say(os.Stderr, "no rewrite rule is applied, because %s", err.Error())
		return node.Compile(cfg, policy.Snapshot{})
	}
	return workspace, nil
}

func (w *watcher) listenInMesh(ctx context.Context, filters []string) error {
	workspace, err := w.meshWorkspace(ctx)
	if err != nil {
		return err
	}
	session, err := w.joinMesh(workspace.Config)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, filter := range filters {
		if rule := workspace.Subscribe.Find([]byte(filter)); rule != nil {
			renamed, err := rule.Apply(nil, []byte(filter), policy.Sender{Username: []byte(w.meshUser()), ClientID: []byte(w.clientID)})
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
	cfg := workspace.Config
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
	if err := cmp.Or(session.Follow(keys, w.history, receiver(false)), session.Follow(rosKeys, w.history, receiver(true)), session.Sync()); err != nil {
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
	if encoding := string(sample.Encoding); encoding != render.DefaultEncoding {
		s.ContentType = strings.TrimPrefix(encoding, render.DefaultEncoding+";")
	}
	s.Properties = render.ReadAttachment(sample.Attachment)
	s.Retain = len(s.Properties) > 0 && s.Properties[0][0] == render.RetainName
	return s
}
