package zenoh

import (
	"maps"
	"net/netip"
	"os"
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

// connections holds the two ends of each TCP connection of the process, with a descriptor for it.
type connections map[[2]netip.AddrPort]int

func listConnections() connections {
	all := connections{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		descriptor, _ := strconv.Atoi(entry.Name())
		if ends := endsOf(descriptor); ends[1].IsValid() {
			all[ends] = descriptor
		}
	}
	return all
}

func endsOf(descriptor int) (ends [2]netip.AddrPort) {
	for i, lookUp := range []func(int) (unix.Sockaddr, error){unix.Getsockname, unix.Getpeername} {
		address, _ := lookUp(descriptor)
		switch a := address.(type) {
		case *unix.SockaddrInet4:
			ends[i] = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
		case *unix.SockaddrInet6:
			ends[i] = netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
		}
	}
	return ends
}

// secondSocket takes the connections before, between and after the opening of two sessions with one router.
// It returns a descriptor of its own for the second's socket, or noSocket unless there is just one candidate.
func secondSocket(before, between, after connections) int {
	added := func(old, now connections) [][2]netip.AddrPort {
		return slices.DeleteFunc(slices.Collect(maps.Keys(now)), func(ends [2]netip.AddrPort) bool { return old[ends] != 0 })
	}
	first := added(before, between)
	second := slices.DeleteFunc(added(between, after), func(ends [2]netip.AddrPort) bool {
		return !slices.ContainsFunc(first, func(other [2]netip.AddrPort) bool { return other[1] == ends[1] })
	})
	if len(second) != 1 {
		return noSocket
	}
	descriptor, err := unix.FcntlInt(uintptr(after[second[0]]), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return noSocket
	}
	return descriptor
}
