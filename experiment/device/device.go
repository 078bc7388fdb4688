// Package device emulates MQTT devices: they publish on a timer, and answer by rule.
package device

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/internal/config"
)

// The limits of a file.
const (
	MaxDevices = 100_000
	MaxNamed   = 1000      // each has a connection
	maxRules   = 1_000_000 // of all devices together
)

// A model is a spec.Device, compiled.
type model struct {
	count  int
	bridge string
	mqtt5  bool
	name   *textTemplate // nil for devices that share a connection
	will   *output
	rules  []*rule
}

// A device is one of a model's. The goroutine of its connection owns it.
type device struct {
	*model
	number int
	state  []variable
	fired  []int // for each rule, how often
}

// Compile checks a file's devices against the bridges that they will use, and connects to nothing.
func Compile(file *spec.File, bridges config.Bridges) (*Fleet, error) {
	f := &Fleet{named: map[string]*link{}}
	shared, rules := map[string]*link{}, 0
	for i, written := range file.Devices {
		at := file.At("devices", i)
		devices, err := compileDevices(written, bridges, at)
		if err != nil {
			return nil, err
		}
		f.Count, rules = f.Count+len(devices), rules+len(devices)*len(devices[0].rules)
		if f.Count > MaxDevices || rules > maxRules {
			return nil, at.Errorf("a file may have %d devices, with %d rules between them: lower count", MaxDevices, maxRules)
		}
		for _, d := range devices {
			links, key := shared, d.bridge
			if d.name != nil {
				links, key = f.named, d.name.of(d.number)
			}
			switch {
			case d.name != nil && links[key] != nil:
				return nil, at.At("name").Errorf("two devices are named %q: put ${n} in a fleet's name, and write a device's further rules as [[devices.rules]]", key)
			case d.name != nil && len(links) == MaxNamed:
				return nil, at.At("name").Errorf("at most %d devices may have a name, and so a connection of their own: leave it out for the rest", MaxNamed)
			case links[key] == nil:
				links[key] = new(link)
				f.links = append(f.links, links[key])
			}
			links[key].devices = append(links[key].devices, d)
		}
	}
	return f, nil
}

func compileDevices(written spec.Device, bridges config.Bridges, at spec.Place) ([]*device, error) {
	settings, err := bridges.Find(written.Bridge)
	if err != nil {
		return nil, at.At("bridge").Errorf("%w", err)
	}
	m := &model{count: 1, bridge: settings.Name, mqtt5: settings.MQTT5()}
	if written.Count != nil {
		m.count = *written.Count
	}
	if m.count < 1 || m.count > MaxDevices {
		return nil, at.At("count").Errorf("%d is out of range: use 1 to %d", m.count, MaxDevices)
	}
	if err := m.compileIdentity(written, at); err != nil {
		return nil, err
	}
	names, stateOf, err := compileState(written, at)
	if err != nil {
		return nil, err
	}
	if err := m.compileRules(written, names, at); err != nil {
		return nil, err
	}
	devices := make([]*device, m.count)
	for i := range devices {
		devices[i] = &device{model: m, number: i + 1, fired: make([]int, len(m.rules))}
		devices[i].state, err = stateOf(i + 1)
		if err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func (m *model) compileIdentity(written spec.Device, at spec.Place) (err error) {
	if written.Name != "" {
		m.name, err = vocabulary{}.compile(written.Name, at.At("name"))
	}
	switch will := written.Will; {
	case will == nil || err != nil:
	case m.name == nil:
		err = at.At("will").Errorf("a will needs a connection of its own: give the device a name")
	case will.Properties != nil:
		err = at.At("will", "properties").Errorf("a will cannot have them: leave them out")
	default:
		m.will, err = compileOutput(*will, vocabulary{mqtt5: m.mqtt5}, at.At("will"))
	}
	return err
}

func (m *model) compileRules(written spec.Device, state []string, at spec.Place) error {
	add := func(written spec.Rule, at spec.Place) error {
		r, err := compileRule(written, vocabulary{mqtt5: m.mqtt5, running: true, state: state}, at)
		if err == nil {
			r.position, m.rules = len(m.rules), append(m.rules, r)
		}
		return err
	}
	if !reflect.ValueOf(written.Rule).IsZero() || len(written.Rules) == 0 && m.will == nil {
		if err := add(written.Rule, at); err != nil {
			return err
		}
	}
	for i, each := range written.Rules {
		if err := add(each, at.At("rules", i)); err != nil {
			return err
		}
	}
	return nil
}

// compileState returns the variables' names, and a function that gives their first values for one of the fleet.
func compileState(written spec.Device, at spec.Place) (names []string, stateOf func(number int) ([]variable, error), err error) {
	pairs, err := written.State.Pairs(at.At("state"))
	if err != nil {
		return nil, nil, err
	}
	first, blank := make([]*textTemplate, len(pairs)), make([]variable, len(pairs))
	for i, pair := range pairs {
		names = append(names, pair[0])
		first[i], err = vocabulary{}.compile(pair[1], at.At("state"))
		if err != nil {
			return nil, nil, err
		}
	}
	rates, err := written.Rates.Pairs(at.At("rates"))
	for _, pair := range rates {
		position, err := variableOf(pair[0], names, at.At("rates"))
		if err != nil {
			return nil, nil, err
		}
		rate, err := strconv.ParseFloat(pair[1], 64)
		if err != nil || !(rate > 0) || math.IsInf(rate, 1) {
			return nil, nil, at.At("rates").Errorf("%q is not a rate: give the most that %s changes in a second, above 0", pair[1], pair[0])
		}
		blank[position].rate = rate
	}
	return names, func(number int) ([]variable, error) {
		state := slices.Clone(blank)
		for i := range state {
			if err := state[i].set(first[i].of(number), time.Time{}); err != nil {
				return nil, at.At("state").Errorf("%w", err)
			}
			state[i].from = state[i].to
		}
		return state, nil
	}, err
}
