package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// gatherBytes ends a gathering early: a read of this size is efficient, and the broker's socket must not fill.
	gatherBytes = 32 << 10
	// Reads that are further apart wait in Go's poller. The scheduler would poll hard for the processor of each.
	busyGap = 2 * nudge.TurnTime
	// A wait with no deadline looks for one this often.
	deadlineCheck = time.Second
)

// Socket is a TCP connection whose reader waits in the kernel, on its own thread, while the stream is busy.
//
// At everyday rates a message costs what its wake-ups cost. Through Go's poller one
// packet wakes about four threads. Here it wakes one, or none while the reader gathers.
type Socket struct {
	file          *os.File
	raw           syscall.RawConn
	local, remote net.Addr

	readBy, writeBy atomic.Int64 // deadlines, as time since opened; zero is none
	opened          time.Time

	// These belong to the reader.
	gather           time.Duration
	enough, lowWater int
	drained          bool // the last read took all that there was
	busy             bool
	lastRead         time.Time
	turn             nudge.Turn
	reading          transfer
}

// transfer is one Read, kept in the socket so that reading allocates nothing.
type transfer struct {
	run  func(descriptor uintptr) bool
	into []byte
	n    int
	err  error
}

// NewSocket takes a connection out of Go's poller. It closes conn in any case.
func NewSocket(conn *net.TCPConn) (*Socket, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var descriptor int
	controlErr := raw.Control(func(original uintptr) { descriptor, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(controlErr, err); err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(descriptor, false) // or os.NewFile would hand it to the poller
	s := &Socket{file: os.NewFile(uintptr(descriptor), "broker"), local: conn.LocalAddr(), remote: conn.RemoteAddr(), opened: time.Now(), lowWater: 1}
	_ = unix.SetNonblock(descriptor, true)
	s.reading.run = func(descriptor uintptr) bool {
		s.reading.n, s.reading.err = s.read(int(descriptor), s.reading.into)
		return true
	}
	s.raw, err = s.file.SyscallConn()
	return s, err
}

// Gather makes the next Read wait this long for more to arrive, unless enough bytes are there. Only the reader calls it.
func (s *Socket) Gather(delay time.Duration, enough int) { s.gather, s.enough = delay, enough }

// Read implements net.Conn.
func (s *Socket) Read(into []byte) (int, error) {
	s.yield()
	s.reading.into = into
	if s.raw.Read(s.reading.run) != nil {
		return 0, net.ErrClosed
	}
	return s.reading.n, s.reading.err
}

// yield lets the reader of a busy stream keep its processor.
func (s *Socket) yield() {
	now := time.Now()
	s.busy, s.lastRead = now.Sub(s.lastRead) < busyGap, now
	if s.busy {
		s.turn.Renew(now)
	}
}

func (s *Socket) read(descriptor int, into []byte) (int, error) {
	gather := s.gather
	s.gather = 0
	for ready := !s.drained; ; ready = false {
		var err error
		gathers := !ready && gather > 0
		switch {
		case ready:
		case gathers:
			s.setLowWater(descriptor, s.enough)
			poll(descriptor, unix.POLLIN, gather)
			gather = 0
		default:
			s.setLowWater(descriptor, 1)
			if !s.busy || !poll(descriptor, unix.POLLIN, busyGap) {
				err = s.await(descriptor, unix.POLLIN, &s.readBy)
			}
		}
		if err != nil {
			return 0, err
		}
		n, _, err := unix.Recvfrom(descriptor, into, unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
		case err != nil:
			return 0, os.NewSyscallError("read", err)
		case n == 0:
			return 0, io.EOF
		default:
			if gathers && n < len(into) {
				// A broker without TCP_NODELAY has held messages back for the ACK that this read sent. They have waited long enough.
				more, _, _ := unix.Recvfrom(descriptor, into[n:], unix.MSG_DONTWAIT)
				n += max(more, 0)
			}
			s.drained = n < len(into)
			return n, nil
		}
	}
}

// setLowWater sets how many bytes have to be there before the kernel wakes the reader.
func (s *Socket) setLowWater(descriptor, bytes int) {
	if bytes != s.lowWater {
		s.lowWater = bytes
		_ = unix.SetsockoptInt(descriptor, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes)
	}
}

// poll reports whether the socket became ready in time.
func poll(descriptor int, event int16, timeout time.Duration) bool {
	limit := unix.NsecToTimespec(int64(max(timeout, 0)))
	ready, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(descriptor), Events: event}}, &limit, nil)
	return ready > 0
}

// await waits in Go's poller until the socket is ready, or its deadline has passed. The
// poller gets a copy of the descriptor for just that long, so that it sees no other packet.
func (s *Socket) await(descriptor int, event int16, deadline *atomic.Int64) error {
	copied, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(copied), "broker")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	wait := raw.Read
	if event == unix.POLLOUT {
		wait = raw.Write
	}
	for {
		left := deadlineCheck
		if by := deadline.Load(); by != 0 {
			left = time.Duration(by) - time.Since(s.opened)
		}
		_ = file.SetDeadline(time.Now().Add(left))
		// After a pause of this process, the deadline has passed although data is there.
		if wait(func(uintptr) bool { return poll(descriptor, event, 0) }) == nil || poll(descriptor, event, 0) {
			return nil
		}
		if left <= 0 {
			return os.ErrDeadlineExceeded
		}
	}
}

// Write implements net.Conn.
func (s *Socket) Write(data []byte) (written int, err error) {
	if s.raw.Write(func(descriptor uintptr) bool {
		written, err = s.write(int(descriptor), data)
		return true
	}) != nil {
		return 0, net.ErrClosed
	}
	return written, err
}

func (s *Socket) write(descriptor int, data []byte) (written int, err error) {
	// A write makes the kernel delay its next ACKs, and a broker without TCP_NODELAY holds its next messages back for them.
	defer unix.SetsockoptInt(descriptor, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) //nolint:errcheck // only latency depends on it
	for written < len(data) && err == nil {
		var n int
		n, err = unix.SendmsgN(descriptor, data[written:], nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		written += n
		if errors.Is(err, unix.EAGAIN) {
			err = s.await(descriptor, unix.POLLOUT, &s.writeBy)
		}
	}
	return written, os.NewSyscallError("write", err)
}

// Close implements net.Conn. The shutdown is what ends a wait in the kernel.
func (s *Socket) Close() error {
	_ = s.raw.Control(func(descriptor uintptr) { _ = unix.Shutdown(int(descriptor), unix.SHUT_RDWR) })
	return s.file.Close()
}

// SetDeadline implements net.Conn. A wait that is under way notices a deadline that is moved forward only at the old one.
func (s *Socket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (s *Socket) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.readBy, t) }

// SetWriteDeadline implements net.Conn.
func (s *Socket) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.writeBy, t) }

func (s *Socket) setDeadline(deadline *atomic.Int64, t time.Time) error {
	if t.IsZero() {
		deadline.Store(0)
	} else {
		deadline.Store(int64(t.Sub(s.opened)))
	}
	return nil
}

// LocalAddr implements net.Conn.
func (s *Socket) LocalAddr() net.Addr { return s.local }

// RemoteAddr implements net.Conn.
func (s *Socket) RemoteAddr() net.Addr { return s.remote }
