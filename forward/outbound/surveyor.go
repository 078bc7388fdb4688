package outbound

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// maxEntities is how many publishers, clients and servers of the ROS graph are known. Further ones are served, but not matched.
	maxEntities = 100_000
	// After a survey comes a rest of surveyRest, and restFactor times as long as it took.
	surveyRest = 10 * time.Millisecond
	restFactor = 10
	// fetchBurst is how many publishers are asked for their history before the router is waited for.
	fetchBurst = 32
)

// A surveyor follows the ROS graph for one inbox. It shows the entries of that inbox there, and fetches the history that they want.
type surveyor struct {
	*listener
	inbox *openInbox
	stop  func()

	mutex    sync.Mutex
	entities map[string]ros2.Entity // by token

	directory *inlets.Directory // these three go together
	seen      uint64
	devices   []inlets.Device
	fetched   map[inlets.Stored]bool
}

// startSurveyor returns once this node knows what the others do, and what the graph holds.
func (l *listener) startSurveyor(ctx context.Context, in *openInbox) (*surveyor, error) {
	for _, exchange := range l.Shared {
		exchange.Sync(ctx, in.link)
	}
	s := &surveyor{listener: l, inbox: in, entities: map[string]ros2.Entity{}}
	if err := in.link.Watch(l.Graph.Entities(), s.note); err != nil {
		return nil, err
	}
	// A request may come as soon as its queryable is declared, and must find which services are other nodes'.
	s.survey.Store(s.look(l.plan.Load().directory))
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
		s.show(new(inlets.Survey))
	}
	return s, nil
}

func (s *surveyor) note(token string, held bool) {
	entity, foreign := ros2.ParseToken(token)
	if !foreign || entity.Kind == ros2.SubscriberKind {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !held {
		delete(s.entities, token)
	} else if len(s.entities) < maxEntities {
		s.entities[token] = entity
	}
	s.resurvey.Send()
}

func (s *surveyor) run(ctx context.Context) {
	for s.resurvey.Wait(ctx, time.Hour) {
		// A publisher sends once it is matched, so only what the router has is shown.
		declared := s.inbox.directory.Load()
		if declared == nil {
			continue
		}
		began := time.Now()
		survey := s.look(declared)
		took := time.Since(began)
		s.show(survey)
		s.fetch(ctx, survey.Stored)
		nudge.Sleep(ctx, surveyRest+restFactor*took)
	}
}

func (s *surveyor) look(d *inlets.Directory) *inlets.Survey {
	if seen := s.Seen.Version(); d != s.directory || seen != s.seen {
		s.directory, s.seen, s.devices = d, seen, d.Devices()
	}
	s.mutex.Lock()
	entities := maps.Clone(s.entities)
	s.mutex.Unlock()
	return d.Survey(s.high, s.devices, entities)
}

func (s *surveyor) show(survey *inlets.Survey) {
	before := s.survey.Swap(survey)
	s.Graph.SetOffers(message.Priority(s.high), survey.Offers)
	if !maps.EqualFunc(before.Warnings, survey.Warnings, slices.Equal) {
		s.Changed()
	}
}

// fetch asks each publisher once. The replies come through the inbox, in order with the live samples.
func (s *surveyor) fetch(ctx context.Context, wanted []inlets.Stored) {
	fetched, asked := make(map[inlets.Stored]bool, len(wanted)), map[ros2.Key]bool{}
	for _, stored := range wanted {
		if !s.fetched[stored] && !asked[stored.Key] {
			asked[stored.Key] = true
			// Both fail only on a link that is about to be replaced.
			_ = s.inbox.Fetch(stored.Key.String()+"/@adv/**", "_max=1;_anyke")
			if len(asked)%fetchBurst == 0 {
				_ = mesh.Sync(ctx, s.inbox.link, time.Second)
			}
		}
		fetched[stored] = true
	}
	s.fetched = fetched
}

// Warnings returns what the ROS graph shows to be wrong, by row id.
func (s *Source) Warnings() map[string][]string {
	warnings := map[string][]string{}
	for _, l := range s.listeners {
		maps.Copy(warnings, l.survey.Load().Warnings)
	}
	return warnings
}

// Resurvey says that more topics have been seen. It never blocks.
func (s *Source) Resurvey() {
	for _, l := range s.listeners {
		l.resurvey.Send()
	}
}
