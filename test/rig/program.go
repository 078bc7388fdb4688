package rig

import (
	"fmt"
	"os"
	"runtime"
	"slices"
)

// program is the T of a program that is not a test.
type program struct {
	cleanups []func()
	failure  error
}

// Run gives work a T, and stops all that it started when it ends. The error is that of a Fatalf.
func Run(work func(T)) error {
	p := &program{}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(p.cleanups) {
				cleanup()
			}
		}()
		work(p)
	}()
	<-done
	return p.failure
}

func (p *program) Helper()                {}
func (p *program) Cleanup(cleanup func()) { p.cleanups = append(p.cleanups, cleanup) }
func (p *program) Failed() bool           { return p.failure != nil }

func (p *program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Fatalf(format string, args ...any) {
	p.failure = fmt.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) TempDir() string {
	folder, err := os.MkdirTemp("", "sluice-")
	Must(p, err)
	p.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}
