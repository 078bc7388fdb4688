package zenoh

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// followedKeys is how many keys Follow remembers. A last value of one that it has forgotten may be passed on twice.
const followedKeys = 1 << 16

// Follow implements mesh.Session.
//
// An advanced subscriber alone would hide each sample that is older than its key's last, as when several nodes share a row.
// So a plain subscriber has the live samples, and the advanced one only adds what is newer than those.
func (s *Session) Follow(expression string, history bool, receive func(Received)) error {
	if !history {
		return s.Subscribe(expression, Live, receive)
	}
	type times struct{ newest, added uint64 }
	var mutex sync.Mutex
	seen, _ := simplelru.NewLRU[string, times](followedKeys, nil)
	receiver := func(live bool) func(Received) {
		return func(sample Received) {
			mutex.Lock()
			defer mutex.Unlock()
			key := string(sample.Key)
			last, _ := seen.Get(key)
			switch {
			case live && last.added != 0 && sample.Time == last.added:
				seen.Add(key, times{newest: last.newest})
			case live:
				seen.Add(key, times{max(last.newest, sample.Time), last.added})
				receive(sample)
			case sample.Time > last.newest:
				seen.Add(key, times{sample.Time, sample.Time})
				receive(sample)
			}
		}
	}
	if err := s.Subscribe(expression, Live, receiver(true)); err != nil {
		return err
	}
	return s.Subscribe(expression, WithHistory, receiver(false))
}
