package experiment

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// A client is the experiment on one side.
type client interface {
	// listen returns once each live message under some disjoint filters will be passed on.
	listen(ctx context.Context, filters []string) error
	stored(ctx context.Context, filter string) ([]watch.Observation, error)
	publish(ctx context.Context, s *step) error
	call(ctx context.Context, s *step) (watch.Observation, error)
	// alive says why messages may have been missed, or is nil.
	alive() error
	close()
}

type brokerClient struct {
	settings config.Bridge
	conn     *bridge.Conn
}

func joinBroker(ctx context.Context, settings config.Bridge, see func(watch.Observation)) (client, error) {
	conn, err := bridge.Visit(ctx, settings, "test", func(batch *message.Batch) {
		for _, m := range batch.Messages {
			if settings.MQTT5() || !m.Retain { // MQTT 3.1.1 sends stored values unasked, and flags only those
				see(watch.OfMessage(m))
			}
		}
	})
	return brokerClient{settings, conn}, err
}

func (c brokerClient) listen(ctx context.Context, filters []string) error {
	for _, filter := range filters {
		if _, err := c.conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: 2, KeepFlag: true}); err != nil {
			return err
		}
	}
	return nil
}

// visit opens another connection, with one subscription.
func (c brokerClient) visit(ctx context.Context, filter bridge.Filter, receive func(message.Message)) (*bridge.Conn, error) {
	conn, err := bridge.Visit(ctx, c.settings, "test", func(batch *message.Batch) {
		for _, m := range batch.Messages {
			receive(m)
		}
	})
	if err != nil {
		return nil, err
	}
	if _, err := conn.Subscribe(ctx, filter); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c brokerClient) stored(ctx context.Context, filter string) ([]watch.Observation, error) {
	var values gathering
	conn, err := c.visit(ctx, bridge.Filter{Text: filter, QoS: 2, Replay: true}, func(m message.Message) {
		if m.Retain {
			values.add(watch.OfMessage(m))
		}
	})
	if err != nil {
		return nil, err
	}
	err = conn.Unsubscribe(ctx, filter) // whose answer follows the values
	conn.Close()
	return values.list, cmp.Or(err, values.err)
}

func (c brokerClient) publish(ctx context.Context, s *step) error {
	return c.conn.Publish(ctx, s.message)
}

// call is an MQTT 5 request.
func (c brokerClient) call(ctx context.Context, s *step) (watch.Observation, error) {
	request, id := s.message, rand.Text()
	request.ResponseTopic, request.CorrelationData = "sluice/test/"+strings.ToLower(id), []byte(id)
	answers := make(chan watch.Observation, 1)
	conn, err := c.visit(ctx, bridge.Filter{Text: request.ResponseTopic, QoS: 2}, func(m message.Message) {
		if len(answers) == 0 && string(m.Properties.Value(message.CorrelationData)) == id {
			answers <- watch.OfMessage(m)
		}
	})
	if err != nil {
		return watch.Observation{}, err
	}
	defer conn.Close()
	if err := conn.Publish(ctx, request); err != nil {
		return watch.Observation{}, err
	}
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return watch.Observation{}, errors.New("no MQTT 5 response with the request's correlation data came in time")
	}
}

func (c brokerClient) alive() error { return c.conn.Err() }

func (c brokerClient) close() { c.conn.Close() }

type meshClient struct {
	watch.Mesh
	router string
	see    func(watch.Observation)
}

// under leaves out the ROS topics that a filter matches only without their slash, since those are other topics here.
func under(filter string, see func(watch.Observation)) func(watch.Observation) {
	return func(s watch.Observation) {
		if topic.Covers(filter, s.Topic) {
			see(s)
		}
	}
}

func (c meshClient) listen(_ context.Context, filters []string) error {
	for _, filter := range filters {
		if err := c.Follow(filter, false, under(filter, c.see)); err != nil {
			return err
		}
	}
	return c.Session.Sync()
}

func (c meshClient) stored(ctx context.Context, filter string) ([]watch.Observation, error) {
	var values gathering
	err := c.Stored(ctx, filter, under(filter, values.add))
	return values.list, cmp.Or(err, values.err)
}

func (c meshClient) publish(ctx context.Context, s *step) error {
	if !s.confirm {
		return meshclient.Put(c.Session, s.inMesh)
	}
	_, err := meshclient.Confirm(ctx, c.Session, s.inMesh)
	return err
}

func (c meshClient) call(ctx context.Context, s *step) (watch.Observation, error) {
	answer, err := meshclient.Call(ctx, c.Session, s.inMesh)
	return watch.OfSample(answer, c.Workspace), err
}

func (c meshClient) alive() error {
	if c.Session.Router() != c.router {
		return errors.New("the Zenoh router has gone, or has restarted")
	}
	return nil
}

func (c meshClient) close() { c.Session.Close() }

// A gathering collects stored values, within the limits of a record.
type gathering struct {
	list  []watch.Observation
	bytes int
	err   error
}

func (g *gathering) add(s watch.Observation) {
	if len(g.list) == maxArrivals || g.bytes > maxArrivalBytes {
		g.err = errors.New("over 100,000 values, or 64 MiB, are stored there: narrow the filter")
		return
	}
	g.list, g.bytes = append(g.list, s), g.bytes+s.Size()
}

// echoOf is a step's message as a listener on its side sees it.
func (e *Experiment) echoOf(s *step, on side) echo {
	if !s.side.inMesh() {
		return echo{on, s.topic, string(s.message.Payload)}
	}
	return echo{on, s.inMesh.Key, watch.OfSample(mesh.Received{Key: []byte(s.inMesh.Key), Payload: s.inMesh.Payload}, e.workspace).Content()}
}
