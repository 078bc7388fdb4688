package forward

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// A guard finds out whether the routers have the current access control. An exported block bars one key, which
// is named after its digest. A router with an older block, or with none, lets that key through.
type guard struct {
	replan func(context.Context) error

	mutex    sync.Mutex
	required string
	shown    map[*sink]string // for each link in use, the digest that its router has been shown to have, if any
}

// Require names the access control that the routers have to have, by its digest, or none.
func (f *Forwarder) Require(digest string) {
	g := f.guard
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if digest != g.required {
		g.required = digest
		for s := range g.shown {
			s.retest.Send()
		}
	}
}

func (g *guard) digests() []string {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return slices.Compact(slices.Sorted(maps.Values(g.shown)))
}

// test tries a sink's link, unless that has passed. It returns once the routes follow what it has found.
func (g *guard) test(ctx context.Context, s *sink, link mesh.Link) error {
	g.mutex.Lock()
	digest := g.required
	before, known := g.shown[s]
	g.mutex.Unlock()
	if known && before == digest {
		return nil
	}
	found := digest
	if digest != "" {
		testing, cancel := context.WithTimeout(ctx, stallAfter)
		defer cancel()
		barred, err := link.Bars(testing, mesh.DigestKey(digest))
		if err != nil {
			return err
		}
		if !barred {
			found = ""
		}
	}
	g.mutex.Lock()
	g.shown[s] = found
	required := g.required
	g.mutex.Unlock()
	if required == "" || known && found == before {
		return nil
	}
	return g.replan(ctx)
}

func (g *guard) forget(s *sink) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.shown, s)
}
