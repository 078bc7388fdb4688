package supabase

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Errors of SignIn and UserOf, and of any later call once they come true. Other errors are outages.
var (
	// ErrBadLogin also stands for a token that is not valid, and for a session that has ended.
	ErrBadLogin  = errors.New("the login was refused")
	ErrNotMember = errors.New("not a member of this org")
	// ErrCaptcha is no fault of the user's, and no password gets past it.
	ErrCaptcha = errors.New("the Supabase project asks for a CAPTCHA at each sign-in, which Sluice cannot show: " +
		"turn CAPTCHA protection off under Authentication, or give nodes a secret key and sign in to the console with http.token")
)

// Roles in org_member.
const (
	RoleAdmin  = "admin"
	RoleViewer = "viewer"
	RoleBridge = "bridge"
)

// User is a Store that acts under one user's row-level security. Role is as it was at the sign-in.
type User struct {
	*Store
	Email, Role   string
	passwordStamp string // as at the sign-in; empty if the database does not tell
}

// SignIn returns a member of the org. An admin who has a second factor needs its code too.
// The password is not kept: the user lasts as long as Supabase refreshes its token.
func (s *Store) SignIn(ctx context.Context, email, password, code string) (*User, error) {
	email = strings.TrimSpace(email)
	if email == "" || password == "" {
		return nil, fmt.Errorf("%w: give an email and a password", ErrBadLogin)
	}
	return s.admit(ctx, func(ctx context.Context, key string) (grant, error) {
		if err := s.awaitUserTurn(ctx); err != nil {
			return grant{}, err
		}
		return s.signIn(ctx, key, email, password, code)
	})
}

// UserOf returns the member that an access token belongs to. The user lasts as long as that token.
func (s *Store) UserOf(ctx context.Context, accessToken string) (*User, error) {
	if !jwtShape.MatchString(accessToken) {
		return nil, fmt.Errorf("%w: that is not a Supabase access token", ErrBadLogin)
	}
	return s.admit(ctx, func(ctx context.Context, key string) (grant, error) { return s.identify(ctx, key, accessToken) })
}

func (s *Store) admit(ctx context.Context, login func(ctx context.Context, key string) (grant, error)) (*User, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timing.call)
	defer cancel()
	key, err := s.readKey()
	if err != nil {
		return nil, err
	}
	granted, err := login(ctx, key)
	if err != nil {
		return nil, err
	}
	user := &User{Store: &Store{project: s.project, session: s.userSession(granted)}, Email: granted.email}
	user.Role, user.passwordStamp, err = user.role(ctx)
	if err != nil {
		return nil, err
	}
	return user, nil
}

// CurrentRole asks for the user's role again. It asks Auth too, since the database takes a token until it expires, whatever became of its session.
func (u *User) CurrentRole(ctx context.Context) (string, error) {
	role, stamp, err := u.role(ctx)
	if err != nil {
		return "", err
	}
	if u.passwordStamp != "" && stamp != "" && stamp != u.passwordStamp {
		return "", fmt.Errorf("%w: the session has ended with a change of password, so sign in again", ErrBadLogin)
	}
	ctx, cancel := context.WithTimeout(ctx, u.timing.call)
	defer cancel()
	granted, err := u.session.current(ctx)
	if err == nil {
		_, err = u.identify(ctx, granted.key, granted.token)
	}
	if errors.Is(err, ErrBadLogin) {
		err = fmt.Errorf("%w: Supabase has ended the session, as it does at a sign-out or a change of password, so sign in again", err)
	}
	return role, err
}

// SignOut ends this session of the user with Supabase, and no other.
func (u *User) SignOut(ctx context.Context) error {
	granted, err := u.session.current(ctx)
	if err != nil {
		return err
	}
	// The client library can only end all of a user's sessions.
	return u.askAuth(ctx, granted, http.MethodPost, "/logout?scope=local", nil, nil)
}

func (u *User) role(ctx context.Context) (role, passwordStamp string, err error) {
	var answer struct {
		envelope
		Role          string `json:"role"`
		PasswordStamp string `json:"password_stamp"`
		CodeDue       bool   `json:"second_factor_due"`
	}
	if err := u.call(ctx, "sluice_role", arguments{}, &answer); err != nil {
		return "", "", err
	}
	if answer.CodeDue {
		return "", "", errCodeDue
	}
	if answer.Role != RoleAdmin && answer.Role != RoleViewer && answer.Role != RoleBridge {
		return "", "", fmt.Errorf("%s gave the user the role %q, so row-level security would not hold: set supabase.key to the publishable key", u.url, answer.Role)
	}
	return answer.Role, answer.PasswordStamp, nil
}
