package forward

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// A router forwards nothing while it takes in a declaration, and that takes longer with each one that it holds.
// So after each burst of them comes a rest, restFactor times as long as the router needed, up to longestRest.
const (
	burst       = 32
	restFactor  = 12
	longestRest = time.Second
)

// declarations is what one link holds, by key.
type declarations struct {
	link     mesh.Link
	order    []string
	withdraw map[string]func()

	busy  time.Duration // in this burst
	count int
}

// match declares and withdraws, in order and in reverse, until a link holds just the wanted keys. The link may be nil.
func (d *declarations) match(ctx context.Context, link mesh.Link, wanted []string, declare func(mesh.Link, string) (func(), error)) {
	keep := make(map[string]func(), len(wanted))
	if link == d.link { // otherwise all go, since those on the embedded router would outlive their link
		for _, key := range wanted {
			keep[key] = d.withdraw[key]
		}
	}
	for _, key := range slices.Backward(d.order) {
		if _, kept := keep[key]; !kept && d.withdraw[key] != nil {
			d.pace(ctx, d.withdraw[key])
			d.withdraw[key] = nil // a key may be listed twice
		}
	}
	d.link, d.order, d.withdraw = link, wanted, keep
	for _, key := range wanted {
		if link != nil && keep[key] == nil && link.Doubt() == nil {
			d.pace(ctx, func() { keep[key], _ = declare(link, key) }) // it fails only on a link that is about to be replaced
		}
	}
}

// pace does one step, unless ctx has ended. The session then takes all that it holds with it.
func (d *declarations) pace(ctx context.Context, step func()) {
	if ctx.Err() != nil {
		return
	}
	began := time.Now()
	step()
	d.count++
	if d.count%burst != 0 {
		d.busy += time.Since(began)
		return
	}
	_ = mesh.Sync(ctx, d.link, longestRest) // on a link that is closed, it fails at once
	nudge.Sleep(ctx, min(restFactor*(d.busy+time.Since(began)), longestRest))
	d.busy = 0
}
