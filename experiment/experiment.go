// Package experiment checks the steps of an experiment's file, and runs them on a broker and in the mesh.
package experiment

import (
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/experiment/device"
	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/node"
)

// maxSteps limits a file.
const maxSteps = 10_000

// Experiment is a file that has no mistake. It runs once.
type Experiment struct {
	Name      string
	workspace node.Workspace
	fleet     *device.Fleet
	steps     []*step
}

// Load reads and checks a file, and sends nothing. Its errors give the line and the fix.
func Load(name string, workspace node.Workspace) (*Experiment, error) {
	file, err := spec.Read(name)
	if err != nil {
		return nil, err
	}
	e := &Experiment{Name: name, workspace: workspace}
	e.fleet, err = device.Compile(file, workspace.Config.Bridges)
	if err != nil {
		return nil, err
	}
	if len(file.Steps) > maxSteps {
		return nil, file.At("steps", maxSteps).Errorf("a file may have %d steps: split it", maxSteps)
	}
	for i, written := range file.Steps {
		s, err := e.compileStep(written, file.At("steps", i))
		if err != nil {
			return nil, err
		}
		e.steps = append(e.steps, s)
	}
	if !slices.ContainsFunc(e.steps, (*step).judges) {
		return nil, fmt.Errorf(`%s expects nothing, so it cannot fail: add a step with expect, expect_none or call, or run its devices with "sluice emulate"`, name)
	}
	return e, nil
}

// Users lists those whom the steps name in the mesh.
func (e *Experiment) Users() (users []string) {
	for _, s := range e.steps {
		if s.side.user != "" && !slices.Contains(users, s.side.user) {
			users = append(users, s.side.user)
		}
	}
	return users
}
