//go:build !release

package zenoh

// Tests and "go run" find the library in the checkout. A release looks only beside itself, in ../lib.

// #cgo LDFLAGS: -Wl,-rpath,${SRCDIR}/../../.deps/zenoh-c-1.7.2/lib
import "C"
