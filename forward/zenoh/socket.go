package zenoh

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Zenoh wakes three threads for each packet that it receives. An inbox saves that by letting the kernel gather on
// the session's socket. Zenoh does not say which that is, so it is known as the one that appears as the session opens.

const noSocket = -1

// opening is held for writing by a link that looks for its socket, and for reading by any other that opens.
var opening sync.RWMutex

var endpointPort = regexp.MustCompile(`:(\d+)`)

// socketsTo returns the descriptors of this process's connections to the ports of some endpoints, by their own port.
func socketsTo(endpoints string) map[int]int {
	var ports []int
	for _, found := range endpointPort.FindAllStringSubmatch(endpoints, -1) {
		port, _ := strconv.Atoi(found[1])
		ports = append(ports, port)
	}
	sockets := map[int]int{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		descriptor, _ := strconv.Atoi(entry.Name())
		if slices.Contains(ports, portOf(unix.Getpeername(descriptor))) {
			sockets[portOf(unix.Getsockname(descriptor))] = descriptor
		}
	}
	return sockets
}

func portOf(address unix.Sockaddr, _ error) int {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return a.Port
	case *unix.SockaddrInet6:
		return a.Port
	}
	return -1
}

// addedSocket returns a descriptor of its own for the socket that has appeared, or noSocket unless there is just one.
func addedSocket(before, after map[int]int) int {
	for port := range before {
		delete(after, port)
	}
	if len(after) != 1 {
		return noSocket
	}
	own, err := unix.FcntlInt(uintptr(slices.Collect(maps.Values(after))[0]), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return noSocket
	}
	return own
}
