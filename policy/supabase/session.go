package supabase

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Auth limits requests by address, so a fleet behind one must not spend them on a fault.
const (
	loginPause    = 20 * time.Second
	maxLoginPause = 5 * time.Minute

	// Sign-ins and refreshes share one allowance there: 30 at once, and 150 in five minutes.
	// The console's users get about a third, so that the nodes can always renew their own tokens.
	userTokenBurst = 12
	userTokenEvery = 6 * time.Second
)

// awaitUserTurn waits until the console may ask Auth for a token, unless that would outlast ctx.
func (p *project) awaitUserTurn(ctx context.Context) error {
	if p.userTokens.Wait(ctx) != nil {
		return errors.New("too many sign-ins are under way, and Supabase's allowance is kept for the nodes: try again in a minute")
	}
	return nil
}

// A session keeps a grant fresh, as it is used.
type session struct {
	project *project
	// login gets a grant when there is no token to refresh.
	login func(ctx context.Context, key string) (grant, error)
	// ofUser is true of a console user's session.
	ofUser bool

	turn       chan struct{} // a lock that a context can give up on; it guards the rest
	granted    grant
	distrusted time.Time
	limited    pause
}

// A pause repeats an error for a while, in place of the request that gave it.
type pause struct {
	err   error
	until time.Time
}

func (p pause) holds() bool { return time.Now().Before(p.until) }

// ownSession acts as the configured user or, without one, with the key alone.
func (p *project) ownSession(email string, password func() (string, error), code string) *session {
	s := &session{project: p, turn: make(chan struct{}, 1), login: p.keyLogin()}
	if email != "" {
		s.login = p.passwordLogin(email, password, code)
	}
	return s
}

func (p *project) userSession(granted grant) *session {
	return &session{project: p, turn: make(chan struct{}, 1), granted: granted, ofUser: true, login: func(context.Context, string) (grant, error) {
		return grant{}, fmt.Errorf("%w: the session has ended, so sign in again", ErrBadLogin)
	}}
}

var errPublishable = errors.New("the key alone may not read policies: set supabase.email and supabase.password to a user whose role in org_member is bridge")

func (p *project) keyLogin() func(context.Context, string) (grant, error) {
	var warning sync.Once
	return func(_ context.Context, key string) (grant, error) {
		if strings.HasPrefix(key, "sb_publishable_") {
			return grant{}, errPublishable
		}
		warning.Do(func() {
			p.log.Warn("Sluice uses a secret key, which reaches every table and every org in the Supabase project: " +
				"prefer the publishable key, with the email and password of a user whose role is bridge")
		})
		return grant{key: key, token: key, renewAt: time.Now().Add(time.Minute)}, nil
	}
}

func (p *project) passwordLogin(email string, readPassword func() (string, error), code string) func(context.Context, string) (grant, error) {
	var refusal pause
	var refused string
	return func(ctx context.Context, key string) (grant, error) {
		password, err := readPassword()
		switch {
		case err != nil:
			return grant{}, fmt.Errorf("supabase.password cannot be read: %w", err)
		case password == "":
			return grant{}, errors.New("supabase.password is empty: give the password of the bridge's user")
		case password == refused && refusal.holds():
			return grant{}, refusal.err
		}
		granted, err := p.signIn(ctx, key, email, password, code)
		if errors.Is(err, ErrBadLogin) {
			err = fmt.Errorf("signing in to Supabase as %s: %w: check supabase.email and supabase.password, and that the user is confirmed", email, err)
		}
		if errors.Is(err, ErrBadLogin) || errors.Is(err, ErrCaptcha) {
			refusal, refused = pause{err, time.Now().Add(loginPause)}, password
		}
		return granted, err
	}
}

func (s *session) lock(ctx context.Context) bool {
	select {
	case s.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *session) unlock() { <-s.turn }

// current returns a grant to call with. While Auth is away, the old one serves until it expires.
func (s *session) current(ctx context.Context) (grant, error) {
	if !s.lock(ctx) {
		return grant{}, s.project.explain(ctx.Err())
	}
	defer s.unlock()
	if s.granted.token != "" && (s.granted.renewAt.IsZero() || time.Now().Before(s.granted.renewAt)) {
		return s.granted, nil
	}
	if s.limited.holds() {
		return s.fallBack(s.limited.err)
	}
	if time.Now().Before(s.granted.expiresAt) {
		// A hang must leave the call itself time to use the old token.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.project.timing.call/2)
		defer cancel()
	}
	granted, err := s.renew(ctx)
	if err == nil {
		s.granted = granted
		return granted, nil
	}
	var limit *httpError
	if errors.As(err, &limit) && limit.status == http.StatusTooManyRequests {
		s.limited = pause{err, time.Now().Add(min(max(limit.retryAfter, loginPause), maxLoginPause))}
	}
	return s.fallBack(err)
}

func (s *session) fallBack(err error) (grant, error) {
	if errors.Is(err, ErrBadLogin) {
		s.granted = grant{}
	}
	if !time.Now().Before(s.granted.expiresAt) {
		return grant{}, err
	}
	s.granted.renewAt = time.Now().Add(min(loginPause, time.Until(s.granted.expiresAt)))
	return s.granted, nil
}

func (s *session) renew(ctx context.Context) (grant, error) {
	key, err := s.project.readKey()
	if err != nil {
		return grant{}, err
	}
	if s.granted.refreshToken != "" && s.ofUser {
		if err := s.project.awaitUserTurn(ctx); err != nil {
			return grant{}, err
		}
	}
	if s.granted.refreshToken != "" {
		if granted, err := s.project.refresh(ctx, key, s.granted); !errors.Is(err, ErrBadLogin) {
			return granted, err
		}
		s.granted.refreshToken = ""
	}
	return s.login(ctx, key)
}

// distrust ends a grant that was turned down, and reports whether another is worth trying.
func (s *session) distrust(ctx context.Context, granted grant) bool {
	if !s.lock(ctx) {
		return false
	}
	defer s.unlock()
	if s.granted.token != granted.token {
		return true
	}
	if time.Since(s.distrusted) < loginPause {
		return false
	}
	s.distrusted = time.Now()
	s.granted.token, s.granted.expiresAt = "", time.Time{}
	return true
}
