package state_test

import (
	"encoding/binary"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/test/rig"
)

func journal(t *testing.T, folder *state.Folder, clientID string) *state.Journal {
	t.Helper()
	j, err := folder.Journal("main", clientID)
	rig.Must(t, err)
	return j
}

func arrival(packet uint16, payload string) []message.Message {
	return []message.Message{{Topic: []byte("t"), Payload: []byte(payload), QoS: 2, PacketID: packet}}
}

func begin(t *testing.T, j *state.Journal, packet uint16, payload string) message.Message {
	t.Helper()
	messages := arrival(packet, payload)
	rig.Must(t, j.Begin(messages))
	return messages[0]
}

func surplus(m message.Message) bool { return m.Fate == message.Surplus }

// Each case is run on one open folder, and with a restart before the second arrival.
func TestASecondArrivalUnderOnePacketID(t *testing.T) {
	done := func(j *state.Journal) error { return j.Advance([]uint16{1}, nil) }
	for name, c := range map[string]struct {
		between         func(*state.Journal) error
		client, payload string
		sameID, surplus bool
	}{
		"a redelivery that was not done": {func(*state.Journal) error { return nil }, "c", "a", true, false},
		"a redelivery that was done":     {done, "c", "a", true, true},
		"another payload":                {done, "c", "b", false, false},
		"another session":                {done, "c2", "a", false, false},
		"reuse after the release":        {func(j *state.Journal) error { return j.Advance([]uint16{1}, []uint16{1}) }, "c", "a", false, false},
		"reuse in a new session":         {(*state.Journal).Clear, "c", "a", false, false},
	} {
		for _, restart := range []bool{false, true} {
			path := t.TempDir()
			folder := open(t, path)
			first := begin(t, journal(t, folder, "c"), 1, "a")
			rig.Must(t, c.between(journal(t, folder, "c")))
			if restart {
				folder.Close()
				folder = open(t, path)
			}
			second := begin(t, journal(t, folder, c.client), 1, c.payload)
			if first.ID == 0 || second.ID == 0 || (second.ID == first.ID) != c.sameID || surplus(second) != c.surplus {
				t.Errorf("%s, restart %t: got ids %x and %x, and the fate %v", name, restart, first.ID, second.ID, second.Fate)
			}
		}
	}
}

func TestOnlyQoS2IsJournaled(t *testing.T) {
	j := journal(t, open(t, t.TempDir()), "c")
	begin(t, j, 1, "a")
	rig.Must(t, j.Advance([]uint16{1}, nil))
	messages := arrival(1, "a")
	messages[0].QoS = 1
	if err := j.Begin(messages); err != nil || messages[0].ID != 0 || surplus(messages[0]) {
		t.Errorf("got %+v, %v", messages[0], err)
	}
}

func TestAFailedWriteIsMadeGoodByTheNext(t *testing.T) {
	path := t.TempDir()
	folder := open(t, path)
	j := journal(t, folder, "c")
	first := begin(t, j, 1, "a")
	free := rig.FillOwnDisk(t)
	err := j.Advance([]uint16{1}, nil)
	free()
	if err == nil || folder.Err() == nil {
		t.Fatalf("on a full disk: got %v, and Err %v", err, folder.Err())
	}
	begin(t, j, 2, "another")
	rig.Must(t, folder.Err())
	folder.Close()
	if again := begin(t, journal(t, open(t, path), "c"), 1, "a"); again.ID != first.ID || !surplus(again) {
		t.Errorf("after a restart the redelivery is %+v, want id %x and surplus", again, first.ID)
	}
}

func TestAJournalOfTheFirstReleaseIsTakenOver(t *testing.T) {
	path := t.TempDir()
	open(t, path).Close()
	db, err := bolt.Open(filepath.Join(path, "state.db"), 0o600, nil)
	rig.Must(t, err)
	rig.Must(t, db.Update(func(tx *bolt.Tx) error {
		value := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, 1<<63|5), xxh3.HashSeed([]byte("a"), xxh3.HashString("t")))
		return tx.Bucket([]byte("qos2")).Put([]byte("main\x00c\x00\x01\x02"), durable.Seal(append(value, 1)))
	}))
	rig.Must(t, db.Close())
	for restarts := range 3 {
		folder := open(t, path)
		j := journal(t, folder, "c")
		if m := begin(t, j, 0x0102, "a"); (m.ID == 1<<63|5 && surplus(m)) != (restarts < 2) {
			t.Fatalf("after %d restarts the message is %+v", restarts, m)
		}
		if restarts == 1 {
			rig.Must(t, j.Advance(nil, []uint16{0x0102}))
		}
		folder.Close()
	}
}
