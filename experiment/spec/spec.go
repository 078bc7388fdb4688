// Package spec reads an experiment's file as it is written. docs/experiments.md describes each key.
package spec

import (
	"fmt"
	"strings"

	"github.com/sluice-bridge/sluice/internal/config"
)

// File is an experiment.
type File struct {
	Devices []Device `toml:"devices"`
	Steps   []Step   `toml:"steps"`

	origins config.Origins
}

// Device is an emulated device, or a fleet of them. Its first rule may stand in the device itself.
type Device struct {
	Name   string  `toml:"name"`
	Count  *int    `toml:"count"`
	Bridge string  `toml:"bridge"`
	State  Table   `toml:"state"`
	Rates  Table   `toml:"rates"`
	Will   *Output `toml:"will"`
	Rule
	Rules []Rule `toml:"rules"`
}

// Rule is what a device does at a message, on a timer or, with neither, when it connects.
type Rule struct {
	On      string           `toml:"on"`
	When    Table            `toml:"when"`
	Every   *config.Duration `toml:"every"`
	Delay   config.Duration  `toml:"delay"`
	Set     Table            `toml:"set"`
	Publish []Output         `toml:"publish"`
	Respond *Content         `toml:"respond"`
}

// Content is a message without its topic.
type Content struct {
	Payload     *Text   `toml:"payload"`
	Binary      *Base64 `toml:"payload_base64"`
	ContentType string  `toml:"content_type"`
	Properties  Table   `toml:"properties"`
	QoS         *int    `toml:"qos"`
	Retain      *bool   `toml:"retain"`
}

// Output is a message of a device.
type Output struct {
	Topic string `toml:"topic"`
	Content
}

// MayStandAlone implements config.Single.
func (Output) MayStandAlone() {}

// Step has one of its fields, besides Name.
type Step struct {
	Name       string           `toml:"name"`
	Publish    *Publish         `toml:"publish"`
	Expect     *Expect          `toml:"expect"`
	ExpectNone *Expect          `toml:"expect_none"`
	Call       *Call            `toml:"call"`
	Disconnect *string          `toml:"disconnect"`
	Pause      *config.Duration `toml:"pause"`
}

// Address is a topic or a filter on one side.
type Address struct {
	Broker string `toml:"broker"`
	Mesh   string `toml:"mesh"`
	Bridge string `toml:"bridge"`
	User   string `toml:"user"`
}

// Message is what a step sends.
type Message struct {
	Content
	JSON JSON   `toml:"json"`
	Type string `toml:"type"`
}

// Pattern is what a step looks for.
type Pattern struct {
	Message
	Match     *config.Text `toml:"match"`
	Tolerance float64      `toml:"tolerance"`
}

// Publish is a step that sends a message.
type Publish struct {
	Address
	Message
	Confirm bool `toml:"confirm"`
}

// Expect is a step that waits for a message, or for there to be none.
type Expect struct {
	Address
	Pattern
	Stored bool             `toml:"stored"`
	Within *config.Duration `toml:"within"`
}

// Call is a step that sends a request, and waits for its answer or its error.
type Call struct {
	Address
	Message
	Answer *Pattern         `toml:"answer"`
	Error  string           `toml:"error"`
	Within *config.Duration `toml:"within"`
}

// Read checks a file's syntax, keys and types.
func Read(name string) (*File, error) {
	f := new(File)
	var err error
	f.origins, err = config.Decode("experiment", name, f)
	return f, err
}

// Place is a key or a section of a file, for saying what is wrong there.
type Place struct {
	file *File
	path string
}

// At returns the place of some keys and positions, from the top of the file.
func (f *File) At(steps ...any) Place { return Place{file: f}.At(steps...) }

// At returns a place within this one.
func (p Place) At(steps ...any) Place {
	for _, step := range steps {
		p.path = strings.TrimPrefix(fmt.Sprint(p.path, ".", step), ".")
	}
	return p
}

// String is FILE:LINE.
func (p Place) String() string { return p.file.origins.Of(p.path) }

// Errorf returns an error that starts with the line and the key.
func (p Place) Errorf(format string, args ...any) error {
	return p.file.origins.Blame(p.path, fmt.Errorf(format, args...))
}
