package traffic

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// A clearing's lease is named by this, and then the bridge, the filter and the time, with NULs between.
const clearingLease = "cleared:"

// AnnounceClearing tells every node that the broker no longer has the values under a filter that
// were stored before some time. No subscription may have been there to see them go.
func AnnounceClearing(ctx context.Context, backend transport.Backend, bridge, filter string, before time.Time) error {
	name := clearingLease + bridge + "\x00" + filter + "\x00" + strconv.FormatInt(before.UnixNano(), 10)
	return backend.Lease(ctx, name, 2*transport.PostTimeout)
}

func (s *Sampler) applyClearings(leases []string) {
	cleared := map[string]bool{}
	for _, lease := range leases {
		rest, found := strings.CutPrefix(lease, clearingLease)
		if parts := strings.Split(rest, "\x00"); found && len(parts) == 3 {
			cleared[lease] = true
			if before, err := strconv.ParseInt(parts[2], 10, 64); err == nil && !s.cleared[lease] {
				s.clear(parts[0], topic.NewIndex(parts[1:2]), before)
			}
		}
	}
	s.cleared = cleared
}

func (s *Sampler) clear(bridge string, filter *topic.Index, before int64) {
	for _, e := range s.entries {
		if e.Retained && e.RetainedAt < before && e.Bridge == bridge && filter.Best([]byte(e.Topic)) != topic.None {
			e.Retained, e.RetainedAt, s.unwanted = false, before, s.unwanted || e.Count == 0
			s.touch(e)
		}
	}
}
