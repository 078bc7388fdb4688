package experiment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// storedEvery paces the question whether a value is stored yet.
const storedEvery = 50 * time.Millisecond

// Environment is where an experiment runs.
type Environment struct {
	Bridges config.Bridges
	// Join opens a session in the mesh. The user is "" where a step names none.
	Join func(user string) (mesh.Session, error)
	// Private says that all traffic there is the experiment's own. It then listens to every topic, so that a failure can show where a message went.
	Private bool
}

// A run is an experiment under way.
type run struct {
	*Experiment
	clients map[side]client
	record  *record
	acted   []*step   // those since the record's restart
	quiet   time.Time // when the last step ended that was no expect_none

	mutex    sync.Mutex
	warnings []string
}

// Run carries out the steps up to the first that fails.
func (e *Experiment) Run(ctx context.Context, env Environment) Result {
	r, result := &run{Experiment: e, clients: map[side]client{}}, e.Unrun(nil)
	err := r.listen(ctx, env)
	defer func() {
		for _, c := range r.clients {
			c.close()
		}
	}()
	if err == nil {
		defer e.fleet.Stop()
		err = e.fleet.Start(ctx, env.Bridges, r.warn)
	}
	if err != nil {
		return e.Unrun(err)
	}
	result.Passed, r.quiet = true, time.Now()
	judged := true // since the last step that acted
	for i, s := range e.steps {
		if s.acts() && judged {
			r.record.restart()
			r.acted, judged = nil, false
		}
		judged = judged || s.judges()
		began := time.Now()
		failure := r.perform(ctx, s)
		if ctx.Err() != nil {
			result.Passed, result.Error = false, "interrupted"
			break
		}
		result.Steps[i].Status, result.Steps[i].Seconds = Passed, time.Since(began).Seconds()
		if failure != nil {
			r.explain(s, failure)
			result.Passed, result.Steps[i].Status, result.Steps[i].Failure = false, Failed, failure
			break
		}
		if s.kind != expectNone {
			r.quiet = time.Now()
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	result.Warnings = slices.Clone(r.warnings)
	return result
}

func (r *run) warn(warning string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.warnings) < maxShown {
		r.warnings = append(r.warnings, warning)
	}
}

// listen joins each side that a step uses, and subscribes for all the expectations.
func (r *run) listen(ctx context.Context, env Environment) error {
	filters := map[side][]string{}
	if env.Private {
		filters[side{}], filters[side{bridge: env.Bridges[0].Name}] = nil, nil
	}
	for _, s := range r.steps {
		switch {
		case s.kind == publish || s.kind == call || s.stored:
			filters[s.side] = slices.Clip(filters[s.side])
		case s.kind == expect || s.kind == expectNone:
			filters[s.side] = append(filters[s.side], s.topic)
		}
	}
	r.record = newRecord(filters)
	for side, wanted := range filters {
		c, err := r.join(ctx, env, side)
		if err != nil {
			return err
		}
		r.clients[side] = c
		if env.Private {
			wanted = append(wanted, "#")
		}
		if err := c.listen(ctx, topic.Disjoint(wanted)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) join(ctx context.Context, env Environment, on side) (client, error) {
	see := func(s watch.Observation) { r.record.add(on, s) }
	if !on.inMesh() {
		settings, _ := env.Bridges.Find(on.bridge)
		return joinBroker(ctx, settings, see)
	}
	session, err := env.Join(on.user)
	if err != nil {
		return nil, err
	}
	return meshClient{watch.Mesh{Session: session, Workspace: r.workspace}, session.Router(), see}, nil
}

// perform returns nil if the step passes.
func (r *run) perform(ctx context.Context, s *step) *Failure {
	if s.acts() {
		r.acted = append(r.acted, s)
	}
	switch s.kind {
	case expect:
		return r.expect(ctx, s)
	case expectNone:
		return r.expectNone(ctx, s)
	case pause:
		nudge.Sleep(ctx, s.within)
		return nil
	case disconnect:
		r.fleet.Disconnect(s.topic)
		return nil
	}
	// Only a put is seen by the mesh's subscribers, and it is by every user's.
	for on := range r.clients {
		if on.bridge == s.side.bridge && (!on.inMesh() || s.kind == publish && !s.confirm) {
			r.record.ignore(r.echoOf(s, on))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.within)
	defer cancel()
	if s.kind == call {
		return r.call(ctx, s)
	}
	if err := r.clients[s.side].publish(ctx, s); err != nil {
		return &Failure{Expected: fmt.Sprintf("to publish on %s %s", s.side, s.topic), Got: err.Error()}
	}
	return nil
}

func (r *run) call(ctx context.Context, s *step) *Failure {
	failure := &Failure{Expected: fmt.Sprintf("an answer from %s %s within %v%s", s.side, s.topic, s.within, s.want)}
	if s.wantError != "" {
		failure.Expected = fmt.Sprintf("an error from %s %s within %v that holds %q", s.side, s.topic, s.within, s.wantError)
	}
	answer, err := r.clients[s.side].call(ctx, s)
	miss := s.want.Miss(answer)
	switch {
	case err == nil && s.wantError == "" && miss == "", err != nil && s.wantError != "" && strings.Contains(err.Error(), s.wantError):
		return nil
	case err != nil:
		failure.Got = err.Error()
	default:
		failure.Got = strings.TrimSuffix(fmt.Sprintf("the answer %.400s: %s", answer.Content(), miss), ": ")
	}
	return failure
}

func (s *step) wanted(what string) string {
	if s.stored {
		what = strings.Replace(what, "message", "stored value", 1)
	}
	return fmt.Sprintf("%s on %s %s within %v%s", what, s.side, s.topic, s.within, s.want)
}

func (r *run) expect(ctx context.Context, s *step) *Failure {
	found, seen, err := r.await(ctx, s, time.Now().Add(s.within))
	if found != nil {
		return nil
	}
	failure := &Failure{Expected: s.wanted("a message"), Got: cmp.Or(err, errors.New("none")).Error()}
	failure.show(s, seen)
	return failure
}

func (r *run) expectNone(ctx context.Context, s *step) *Failure {
	found, _, err := r.await(ctx, s, r.quiet.Add(s.within))
	switch {
	case err != nil:
		return &Failure{Expected: s.wanted("no message"), Got: err.Error()}
	case found != nil:
		return &Failure{Expected: s.wanted("no message"), Got: "one", Arrived: []Arrival{{Side: s.side.String(), Observation: found.Observation}}}
	}
	return nil
}

// await returns the first message that a step looks for. If there is none by a deadline, it returns what it has seen.
func (r *run) await(ctx context.Context, s *step, deadline time.Time) (found *arrival, seen []*arrival, err error) {
	for from := 0; ; {
		left, changed := time.Until(deadline), r.record.changed
		if s.stored {
			found, seen, err = r.findStored(ctx, s)
			left, changed = min(left, storedEvery), nil
		} else {
			found, err = r.record.take(s, &from)
		}
		if found != nil {
			return found, nil, nil
		}
		if err != nil || left <= 0 || !changed.Wait(ctx, left) {
			break
		}
	}
	if !s.stored {
		seen = r.record.all()
	}
	return nil, seen, cmp.Or(err, r.clients[s.side].alive())
}

func (r *run) findStored(ctx context.Context, s *step) (found *arrival, seen []*arrival, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	values, err := r.clients[s.side].stored(ctx, s.topic)
	for _, value := range values {
		seen = append(seen, &arrival{Observation: value, side: s.side})
		if s.want.Miss(value) == "" {
			return seen[len(seen)-1], nil, nil
		}
	}
	return nil, seen, err
}
