package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/supabase"
)

const (
	sessionPrefix = "session."
	sessionLife   = 12 * time.Hour
	maxSessions   = 10_000

	// A role is asked for again before each write, and for reads once it is roleLife old.
	// While Supabase is away, reads go on under the last known role for roleGrace.
	roleLife    = 10 * time.Second
	roleGrace   = time.Hour
	roleTimeout = 2 * time.Second
)

var (
	errNoLogin      = failf(http.StatusUnauthorized, `sign in first: send the header "Authorization: Bearer TOKEN"`)
	errWrongToken   = failf(http.StatusUnauthorized, "that token is not valid: use the one that is set as http.token, or that Sluice showed at its start")
	errSessionEnded = failf(http.StatusUnauthorized, "the session has ended, by a sign-out or a restart of Sluice: sign in again")
	errSessionOld   = failf(http.StatusUnauthorized, "the session has ended, since it is %.0f hours old: sign in again", sessionLife.Hours())
	errTokenChanged = failf(http.StatusUnauthorized, "the session has ended, since http.token has changed: sign in with the new one")
)

// An identity is who makes a request, and the store that they act through.
type identity struct {
	name, role string
	store      policy.Store
}

// A login is a Supabase user, or else one of the tokens.
type login struct {
	token string
	user  *supabase.User
	ends  time.Time

	mutex            sync.Mutex
	role             string
	confirmed, asked time.Time
	ended            error // why it no longer holds
}

type digest = [sha256.Size]byte

// An authenticator says who makes a request, and whether they may. Logins travel only in the Authorization header,
// which a browser never adds by itself, so another site cannot make a request with one.
type authenticator struct {
	options           Options
	logins            *lru.Cache[digest, *login] // by session, or by Supabase access token
	tokens, passwords *throttle
	// signingIn bounds the guesses that can be under way before any has been counted as failed.
	signingIn chan struct{}
}

func newAuthenticator(options Options) *authenticator {
	logins, _ := lru.New[digest, *login](maxSessions) // it fails only on a size below 1
	return &authenticator{options, logins, newThrottle(tokenPause), newThrottle(passwordPause), make(chan struct{}, 4)}
}

func digestOf(secret string) digest { return sha256.Sum256([]byte(secret)) }

func bearer(r *http.Request) string {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(credential)
}

func (a *authenticator) knowsToken(token string) bool {
	given, known := digestOf(token), 0
	for _, valid := range a.options.Tokens() {
		wanted := digestOf(strings.TrimSpace(valid))
		known |= subtle.ConstantTimeCompare(given[:], wanted[:])
	}
	return known == 1 && token != ""
}

func (a *authenticator) withToken(r *http.Request, token string) (*login, error) {
	return a.tokens.attempt(r, token, func() (*login, error) {
		if !a.knowsToken(token) {
			return nil, errWrongToken
		}
		return &login{token: token, ends: time.Now().Add(sessionLife)}, nil
	})
}

// askSupabase makes a login that Supabase decides.
func (a *authenticator) askSupabase(ctx context.Context, ask func() (*supabase.User, error)) (*login, error) {
	select {
	case a.signingIn <- struct{}{}:
		defer func() { <-a.signingIn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	user, err := ask()
	if err != nil {
		return nil, err
	}
	now := time.Now()
	return &login{user: user, role: user.Role, confirmed: now, asked: now, ends: now.Add(sessionLife)}, nil
}

// withPassword counts every failure, repeated or not, since each spends the sign-ins that Supabase allows this host.
func (a *authenticator) withPassword(r *http.Request, email, password, code string) (*login, error) {
	return a.passwords.attempt(r, rand.Text(), func() (*login, error) {
		return a.askSupabase(r.Context(), func() (*supabase.User, error) { return a.options.Supabase.SignIn(r.Context(), email, password, code) })
	})
}

func (a *authenticator) find(r *http.Request, credential string) (*login, error) {
	found, known := a.logins.Get(digestOf(credential))
	isSession := strings.HasPrefix(credential, sessionPrefix) && len(credential) == len(sessionPrefix)+len(rand.Text())
	switch {
	case known && time.Now().Before(found.ends):
		return found, nil
	case credential == "":
		return nil, errNoLogin
	case isSession && known:
		return nil, errSessionOld
	case isSession:
		return nil, errSessionEnded // not counted as a failed attempt, since a page that outlived a restart sends these
	case a.options.Supabase == nil || !strings.HasPrefix(credential, "eyJ") || a.knowsToken(credential):
		return a.withToken(r, credential)
	}
	found, err := a.tokens.attempt(r, credential, func() (*login, error) {
		return a.askSupabase(r.Context(), func() (*supabase.User, error) { return a.options.Supabase.UserOf(r.Context(), credential) })
	})
	if err == nil {
		a.logins.Add(digestOf(credential), found)
	}
	return found, err
}

// authorize says who makes a request. With admin, it lets in only those who may change things.
func (a *authenticator) authorize(r *http.Request, admin bool) (identity, error) {
	credential := bearer(r)
	found, err := a.find(r, credential)
	if err != nil {
		return identity{}, err
	}
	who, err := a.identify(r.Context(), found, admin)
	switch status := statusOf(err); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		if !strings.HasPrefix(credential, sessionPrefix) { // a session stays, so that each of its requests is told why it has ended
			a.logins.Remove(digestOf(credential))
		}
		return identity{}, failure{http.StatusUnauthorized, err}
	case err == nil && admin && who.role != supabase.RoleAdmin:
		return identity{}, failf(http.StatusForbidden, "the role %s may look but not change anything: ask an admin of this org", who.role)
	}
	return who, err
}

func (a *authenticator) identify(ctx context.Context, l *login, mustConfirm bool) (identity, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.user == nil && !a.knowsToken(l.token) {
		l.ended = errTokenChanged
	}
	switch {
	case l.ended != nil:
		return identity{}, l.ended
	case l.user == nil:
		return identity{"token", supabase.RoleAdmin, a.options.Store}, nil
	}
	required := mustConfirm || time.Since(l.confirmed) > roleGrace
	if required || time.Since(l.asked) > roleLife {
		if !required {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), roleTimeout)
			defer cancel()
		}
		role, err := l.user.CurrentRole(ctx)
		l.asked = time.Now()
		switch {
		case err == nil:
			l.role, l.confirmed = role, l.asked
		case errors.Is(err, supabase.ErrBadLogin), errors.Is(err, supabase.ErrNotMember):
			l.ended = err
			return identity{}, err
		case required:
			return identity{}, err
		}
	}
	return identity{l.user.Email, l.role, l.user.Store}, nil
}

// open starts a session, and returns its credential.
func (a *authenticator) open(l *login) string {
	credential := sessionPrefix + rand.Text()
	a.logins.Add(digestOf(credential), l)
	return credential
}

// close ends a session, here and with Supabase. The session is over here whatever Supabase answers.
func (a *authenticator) close(ctx context.Context, credential string) error {
	l, known := a.logins.Peek(digestOf(credential))
	a.logins.Remove(digestOf(credential))
	if !known || l.user == nil || !strings.HasPrefix(credential, sessionPrefix) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), roleTimeout)
	defer cancel()
	return l.user.SignOut(ctx)
}
