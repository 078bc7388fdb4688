// Package zenoh is a thin binding to zenoh-c, and on top of it the links that confirm delivery.
package zenoh

/*
// The old kind of rpath outranks LD_LIBRARY_PATH, where ROS 2 puts a libzenohc with other struct sizes.
#cgo CFLAGS: -I${SRCDIR}/../../.deps/zenoh-c-1.7.2/include
#cgo LDFLAGS: -L${SRCDIR}/../../.deps/zenoh-c-1.7.2/lib -lzenohc -Wl,-rpath,$ORIGIN/../lib -Wl,--disable-new-dtags
#cgo noescape sluice_intersects
#cgo nocallback sluice_intersects
#include <stdlib.h>
#include "binding.h"
*/
import "C"

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// Version is that of zenoh-c.
const Version = C.ZENOH_C

// The two layouts must agree, or this does not compile.
var _ [unsafe.Sizeof(mesh.Sample{})]byte = [C.sizeof_sluice_sample]byte{}

// A put that waits for a frozen peer holds up one of Zenoh's receiving threads, of which it has only two.
// One that waits while its link is cut can hold up the only sending thread too, until it times out: the link's
// last drain waits for the put's lock, and the put for a buffer from the link. Every session would stand still.
// Zenoh reads this when the first session opens.
func init() {
	if _, set := os.LookupEnv(runtimeVariable); !set {
		_ = os.Setenv(runtimeVariable, "(rx: (worker_threads: 16), tx: (worker_threads: 16))")
	}
}

const runtimeVariable = "ZENOH_RUNTIME"

// ErrClosed is returned by a session that is closed.
var ErrClosed = errors.New("the Zenoh session is closed")

// Setting is one key of Zenoh's configuration, such as "connect/endpoints".
type Setting struct {
	Key   string
	Value any // as JSON
	// Default leaves the key alone if the configuration file has set it.
	Default bool
}

// ConfigError is a configuration that Zenoh does not take, so that trying again is of no use.
type ConfigError struct{ error }

// Session is a Zenoh session. It is safe for concurrent use.
type Session struct {
	// Every call holds inUse for reading, so that Close frees nothing under a put that blocks.
	inUse   sync.RWMutex
	owned   *C.z_owned_session_t // in C memory, like all that Zenoh keeps a pointer into
	closed  atomic.Bool
	inboxes atomic.Int32
	socket  int // a descriptor for its connection to the router, or noSocket

	mutex    sync.Mutex
	declared map[unsafe.Pointer]func()
}

// Open starts a session from a configuration file, which may be "", and settings on top of it.
func Open(file string, settings ...Setting) (*Session, error) {
	runtime.LockOSThread() // the last error is kept per thread
	defer runtime.UnlockOSThread()
	config := allocate[C.z_owned_config_t]()
	defer C.free(unsafe.Pointer(config))
	if err := configure(config, file, settings); err != nil {
		C.z_config_drop(C.z_config_move(config))
		return nil, ConfigError{err}
	}
	s := &Session{socket: noSocket, owned: allocate[C.z_owned_session_t](), declared: map[unsafe.Pointer]func(){}}
	if C.z_open(s.owned, C.z_config_move(config), nil) != C.Z_OK {
		C.free(unsafe.Pointer(s.owned))
		return nil, lastError()
	}
	return s, nil
}

// CheckFile says what is wrong with a configuration file, without opening a session.
func CheckFile(file string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var config C.z_owned_config_t
	defer C.z_config_drop(C.z_config_move(&config))
	return configure(&config, file, nil)
}

// setting returns the JSON that a configuration file has under a key, or "".
func setting(file, key string) string {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var config C.z_owned_config_t
	defer C.z_config_drop(C.z_config_move(&config))
	if configure(&config, file, nil) != nil {
		return ""
	}
	return lookUp(&config, key)
}

func configure(config *C.z_owned_config_t, file string, settings []Setting) error {
	var stock C.z_owned_config_t
	C.z_config_default(&stock)
	defer C.z_config_drop(C.z_config_move(&stock))
	if file == "" {
		C.z_config_default(config)
	} else if withString(file, func(path *C.char) C.int { return C.int(C.zc_config_from_file(config, path)) }) != C.Z_OK {
		return fmt.Errorf("%s is no Zenoh configuration (%w): correct it, and let its name end in .json5 or .yaml", file, lastError())
	}
	for _, setting := range settings {
		if setting.Default && lookUp(config, setting.Key) != lookUp(&stock, setting.Key) {
			continue
		}
		value, _ := json.Marshal(setting.Value)
		if withString(setting.Key, func(key *C.char) C.int {
			return withString(string(value), func(value *C.char) C.int {
				return C.int(C.zc_config_insert_json5(C.z_config_loan_mut(config), key, value))
			})
		}) != C.Z_OK {
			return fmt.Errorf("zenoh does not take the value for %s: check the [zenoh] section", setting.Key)
		}
	}
	return nil
}

func lookUp(config *C.z_owned_config_t, key string) string {
	var value C.z_owned_string_t
	if withString(key, func(key *C.char) C.int { return C.int(C.zc_config_get_from_str(C.z_config_loan(config), key, &value)) }) != C.Z_OK {
		return ""
	}
	defer C.z_string_drop(C.z_string_move(&value))
	return C.GoStringN(C.z_string_data(C.z_string_loan(&value)), C.int(C.z_string_len(C.z_string_loan(&value))))
}

func allocate[T any]() *T { return (*T)(C.calloc(1, C.size_t(unsafe.Sizeof(*new(T))))) }

func withString(s string, use func(*C.char) C.int) C.int {
	text := C.CString(s)
	defer C.free(unsafe.Pointer(text))
	return use(text)
}

func view(v C.sluice_view) []byte { return unsafe.Slice((*byte)(v.data), v.length) }

// noise is what Zenoh's messages hold beyond the cause: places in its source, an
// endpoint's options and a quoted line of the file. The last two may hold secrets.
var noise = regexp.MustCompile(` at \S+\.rs:\d+\.?|#[^\s\]]*|(?s:\n.*)`)

func lastError() error {
	return errors.New(noise.ReplaceAllString(string(view(C.sluice_last_error())), ""))
}

// call runs one operation on the open session.
func (s *Session) call(operation func(*C.z_loaned_session_t) C.int) error {
	if s.closed.Load() || !s.inUse.TryRLock() {
		return ErrClosed
	}
	defer s.inUse.RUnlock()
	if s.owned == nil {
		return ErrClosed
	}
	switch result := operation(C.z_session_loan(s.owned)); result {
	case C.Z_OK:
		return nil
	case C.SLUICE_STOPPED:
		return ErrClosed
	case C.SLUICE_SLOW:
		return mesh.ErrSlowPut
	default:
		return fmt.Errorf("zenoh answered with error %d", int(result))
	}
}

// Manner is how samples are put.
type Manner struct {
	mesh.Class
	Express bool
	// Lend saves a copy of each payload. It is safe only on a session with no subscriber to these
	// keys but an inbox, where Zenoh is done with a payload once the put has written it to a send queue.
	Lend bool
	// Slow makes Put fail after a sample that took this long.
	Slow time.Duration
}

// Put puts samples in order, until stop is not zero. Their keys must be valid.
func (s *Session) Put(samples *mesh.Samples, manner Manner, stop *uint32) error {
	return s.call(func(session *C.z_loaned_session_t) C.int {
		return C.sluice_put(session, (*C.sluice_sample)(unsafe.Pointer(unsafe.SliceData(samples.List))), C.size_t(len(samples.List)),
			(*C.uint8_t)(unsafe.SliceData(samples.Data)), (*C.uint8_t)(unsafe.SliceData(samples.Borrowed)),
			C.sluice_manner{
				reliable: C.bool(manner.Reliable), high: C.bool(manner.High), express: C.bool(manner.Express), lend: C.bool(manner.Lend),
				// Looking for subscribers in the session itself costs time, and only the embedded router's can have an inbox too.
				remote:  C.bool(manner.Lend && s.inboxes.Load() == 0),
				slow_ms: C.int64_t(manner.Slow.Milliseconds()),
			}, (*C.uint32_t)(stop))
	})
}

// ID is the session's own Zenoh id.
func (s *Session) ID() string {
	var id C.z_id_t
	_ = s.call(func(session *C.z_loaned_session_t) C.int { id = C.z_info_zid(session); return C.Z_OK })
	return formatID(id)
}

// Router is the id of the router that a client is connected to, or "".
func (s *Session) Router() string {
	var id C.z_id_t
	_ = s.call(func(session *C.z_loaned_session_t) C.int { C.sluice_router(session, &id); return C.Z_OK })
	return formatID(id)
}

func formatID(id C.z_id_t) string {
	digits := C.GoBytes(unsafe.Pointer(&id), C.sizeof_z_id_t)
	slices.Reverse(digits)
	return strings.TrimLeft(hex.EncodeToString(digits), "0")
}

// Close ends the session. It can take as long as a put that blocks.
func (s *Session) Close() {
	if s.closed.Swap(true) {
		return
	}
	// A close under a put that blocks would hold up a thread which every session of the process needs.
	s.inUse.Lock()
	defer s.inUse.Unlock()
	C.z_close(C.z_session_loan_mut(s.owned), nil)
	for _, drop := range s.declared {
		drop()
	}
	C.z_session_drop(C.z_session_move(s.owned))
	C.free(unsafe.Pointer(s.owned))
	s.owned = nil
	if s.socket != noSocket {
		_ = unix.Close(s.socket)
	}
}

func intersects(a, b string) bool {
	return bool(C.sluice_intersects((*C.char)(unsafe.Pointer(unsafe.StringData(a))), C.size_t(len(a)),
		(*C.char)(unsafe.Pointer(unsafe.StringData(b))), C.size_t(len(b))))
}
