package supabase

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Errors of SignIn and UserOf, and of any later call once they come true. Other errors are outages.
var (
	// ErrBadLogin also stands for a token that is not valid, and for a session that has ended.
	ErrBadLogin  = errors.New("the login was refused")
	ErrNotMember = errors.New("not a member of this org")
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
	Email, Role string
}

// SignIn returns a member of the org. The password is not kept: the user lasts as long as Supabase refreshes its token.
func (s *Store) SignIn(ctx context.Context, email, password string) (*User, error) {
	email = strings.TrimSpace(email)
	if email == "" || password == "" {
		return nil, fmt.Errorf("%w: give an email and a password", ErrBadLogin)
	}
	return s.admit(ctx, func(ctx context.Context, key string) (grant, error) { return s.signIn(ctx, key, email, password) })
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
	user.Role, err = user.CurrentRole(ctx)
	if err != nil {
		return nil, err
	}
	return user, nil
}

// CurrentRole asks for the user's role again.
func (u *User) CurrentRole(ctx context.Context) (string, error) {
	var answer struct {
		envelope
		Role string `json:"role"`
	}
	if err := u.call(ctx, "sluice_role", arguments{}, &answer); err != nil {
		return "", err
	}
	if answer.Role != RoleAdmin && answer.Role != RoleViewer && answer.Role != RoleBridge {
		return "", fmt.Errorf("%s gave the user the role %q, so row-level security would not hold: set supabase.key to the publishable key", u.url, answer.Role)
	}
	return answer.Role, nil
}
