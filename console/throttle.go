package console

import (
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

const (
	// An address may guess wrong this often, and regains one guess in each guessEvery.
	maxGuesses = 10
	guessEvery = 6 * time.Second
	// From then on its attempts take turns, and a wrong one holds up the next for a pause.
	tokenPause    = 250 * time.Millisecond
	passwordPause = guessEvery
	maxWaiting    = 64

	maxAddresses = 10_000
	maxRefused   = 10_000
)

var errCrowded = failf(http.StatusTooManyRequests, "too many sign-ins from this address are waiting behind failed ones: try again in a minute")

// A throttle slows down guessing, and refuses no right credential for it. It could not go by
// address alone: behind a proxy, everyone has the address of whoever guesses.
type throttle struct {
	pause     time.Duration
	addresses *lru.Cache[netip.Prefix, *guesser]
	// refused holds credentials that were wrong. Another try of one, as by a script with an old token, is no guess.
	refused *lru.Cache[digest, struct{}]
}

type guesser struct {
	left    *rate.Limiter
	turn    chan struct{}
	waiting atomic.Int32
}

func newThrottle(pause time.Duration) *throttle {
	addresses, _ := lru.New[netip.Prefix, *guesser](maxAddresses) // it fails only on a size below 1
	refused, _ := lru.New[digest, struct{}](maxRefused)
	return &throttle{pause, addresses, refused}
}

func networkOf(r *http.Request) netip.Prefix {
	remote, _ := netip.ParseAddrPort(r.RemoteAddr)
	address := remote.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64)) // one IPv6 host has a whole /64
	return network
}

// attempt tries a credential, in its turn if the request's address has guessed too often.
func (t *throttle) attempt(r *http.Request, credential string, try func() (*login, error)) (*login, error) {
	if _, repeated := t.refused.Get(digestOf(credential)); repeated {
		return try()
	}
	network := networkOf(r)
	g, known := t.addresses.Get(network)
	slowed := known && g.left.Tokens() < 1
	if slowed {
		if err := g.await(r); err != nil {
			return nil, err
		}
	}
	found, err := try()
	status := statusOf(err)
	wrong := status == http.StatusUnauthorized || status == http.StatusForbidden
	if wrong {
		t.refused.Add(digestOf(credential), struct{}{})
		t.guesserAt(network).left.Allow()
	}
	switch {
	case slowed && wrong:
		time.AfterFunc(t.pause, func() { <-g.turn })
		return nil, failf(http.StatusTooManyRequests, "%w; this address has failed many sign-ins, so its next one is slowed", err)
	case slowed:
		<-g.turn
	}
	return found, err
}

func (t *throttle) guesserAt(network netip.Prefix) *guesser {
	g := &guesser{left: rate.NewLimiter(rate.Every(guessEvery), maxGuesses), turn: make(chan struct{}, 1)}
	if earlier, known, _ := t.addresses.PeekOrAdd(network, g); known {
		return earlier
	}
	return g
}

func (g *guesser) await(r *http.Request) error {
	defer g.waiting.Add(-1)
	if g.waiting.Add(1) > maxWaiting {
		return errCrowded
	}
	select {
	case g.turn <- struct{}{}:
		return nil
	case <-r.Context().Done():
		return r.Context().Err()
	}
}
