package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/test/rig"
)

type verdict string

const (
	holds    verdict = "holds"
	reported verdict = "reported"
	fails    verdict = "FAILS"
)

type result struct {
	name    string
	verdict verdict
	detail  string
}

type sizes struct{ backlog, retained int }

// usualSizes are past the stock limits of Mosquitto and EMQX.
var usualSizes = sizes{backlog: 3000, retained: 2500}

// A broker is the one under test.
type broker struct {
	sizes
	variables []string // of the first bridge, for each node
	settings  config.Bridge
}

// reach takes a broker's login and other settings from the variables of the first bridge. Unless they
// name a protocol version, it uses the newest that the broker speaks.
func reach(server string, environment []string, sizes sizes) (*broker, error) {
	if server == "" {
		return nil, errors.New("name a broker that is not in service: make test-broker BROKER=HOST:PORT")
	}
	given := slices.DeleteFunc(slices.Clone(environment), func(variable string) bool { return !strings.HasPrefix(variable, "SLUICE_BRIDGES_0_") })
	var first error
	for _, version := range []string{"v5", "v4"} {
		b := &broker{sizes: sizes, variables: append(slices.Clone(given), "SLUICE_BRIDGES_0_SERVER="+server)}
		if !slices.ContainsFunc(given, func(variable string) bool { return strings.HasPrefix(variable, "SLUICE_BRIDGES_0_MQTT_VER=") }) {
			b.variables = append(b.variables, "SLUICE_BRIDGES_0_MQTT_VER="+version)
		}
		cfg, err := config.Load("", b.variables)
		if err != nil {
			return nil, err
		}
		b.settings = cfg.Bridges[0]
		if b.settings.SingleConnection {
			return nil, errors.New("the suite needs several connections: give it a login that may have them, without single_connection")
		}
		err = bridge.TryTwo(context.Background(), b.settings)
		if err == nil {
			return b, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// try runs the guarantees whose names hold some text.
func (b *broker) try(only string) []result {
	chosen := slices.DeleteFunc(slices.Clone(guarantees), func(g guarantee) bool { return !strings.Contains(g.name, only) })
	results := make([]result, len(chosen))
	var running errgroup.Group
	running.SetLimit(4)
	for i, g := range chosen {
		running.Go(func() error {
			results[i] = result{name: g.name, verdict: holds}
			err := rig.Run(func(t rig.T) {
				tr := newTrial(t, b)
				said := g.try(tr)
				results[i].detail = cmp.Or(said, tr.disorder)
			})
			switch {
			case err != nil:
				results[i].verdict, results[i].detail = fails, err.Error()
			case results[i].detail != "":
				results[i].verdict = reported
			}
			return nil
		})
	}
	_ = running.Wait()
	return results
}
