package node

import (
	"encoding/json"
	"strings"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
)

// meshSide is the way to Zenoh: a client of other routers, or the embedded one.
type meshSide struct {
	mesh.Dialer
	name    string
	enforce func(accessControl json.RawMessage)
	// join gives a session with the rights of the node itself.
	join  func() (mesh.Session, error)
	close func()
}

// accessControl returns the block for a table's lists, and the digest to test a router for. The embedded one needs no test.
func accessControl(z config.Zenoh, table *policy.Table) (json.RawMessage, string) {
	block, digest := zenoh.AccessControl(z.Scope, zenoh.User(z.Config), table)
	if len(z.Listen) > 0 {
		return block, ""
	}
	return block, digest
}

var onLoopback = strings.NewReplacer("/0.0.0.0:", "/127.0.0.1:", "/[::]:", "/[::1]:")

// MeshClient returns a client of the router that a node with these settings uses, or is.
func MeshClient(z config.Zenoh) *zenoh.Client {
	if len(z.Listen) > 0 {
		return &zenoh.Client{Endpoints: []string{onLoopback.Replace(z.Listen[0])}, File: z.Config}
	}
	return &zenoh.Client{Endpoints: z.Connect, File: z.Config}
}

func openMesh(cfg *config.Config) (meshSide, error) {
	z := cfg.Zenoh
	if err := zenoh.CheckFile(z.Config); err != nil {
		return meshSide{}, cfg.Blame("zenoh.config", err)
	}
	if len(z.Listen) == 0 {
		client := MeshClient(z)
		join := func() (mesh.Session, error) { return client.Open() }
		return meshSide{client, "zenoh", func(json.RawMessage) {}, join, client.Close}, nil
	}
	router := &zenoh.Router{Listen: z.Listen, Connect: z.Connect, File: z.Config, UsersFile: z.UsersFile}
	return meshSide{router, "embedded router", router.Enforce, router.Borrow, router.Close}, nil
}
