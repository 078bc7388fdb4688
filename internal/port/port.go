// Package port finds free ports on loopback.
package port

import (
	"fmt"
	"syscall"
)

// Reserve returns a loopback address that stays the caller's until it is released. It holds a bound socket that does
// not listen, which keeps the kernel from handing out the port and lets through any server that sets SO_REUSEADDR, as they all do.
func Reserve() (address string, release func(), err error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, fmt.Errorf("cannot open a socket: %w", err)
	}
	release = func() { _ = syscall.Close(socket) }
	_ = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	var bound syscall.Sockaddr
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	if err == nil {
		bound, err = syscall.Getsockname(socket)
	}
	if err != nil {
		release()
		return "", nil, fmt.Errorf("cannot get a port on 127.0.0.1: %w", err)
	}
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port), release, nil
}
