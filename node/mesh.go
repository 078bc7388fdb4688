package node

import (
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
)

// meshSide is the way to Zenoh: a client of other routers, or the embedded one.
type meshSide struct {
	mesh.Dialer
	name    string
	enforce func(policy.Audiences)
	close   func()
}

func openMesh(cfg *config.Config) (meshSide, error) {
	z := cfg.Zenoh
	if err := zenoh.CheckFile(z.Config); err != nil {
		return meshSide{}, cfg.Blame("zenoh.config", err)
	}
	if len(z.Listen) == 0 {
		client := &zenoh.Client{Endpoints: z.Connect, File: z.Config}
		return meshSide{client, "zenoh", func(policy.Audiences) {}, client.Close}, nil
	}
	router := &zenoh.Router{Listen: z.Listen, Connect: z.Connect, File: z.Config, UsersFile: z.UsersFile}
	return meshSide{router, "embedded router", func(audiences policy.Audiences) {
		if len(audiences.Restricted) == 0 {
			router.Enforce(nil)
		} else {
			router.Enforce(zenoh.AccessControl(z.Scope, audiences))
		}
	}, router.Close}, nil
}
