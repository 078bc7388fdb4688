package console

import (
	"net/http"
	"strings"

	"go.uber.org/zap"
)

const maxLoginBody = 16 << 10

type sessionAnswer struct {
	Session  string   `json:"session,omitempty"`
	User     string   `json:"user"`
	Role     string   `json:"role"`
	OrgID    string   `json:"org_id"`
	Version  string   `json:"version"`
	Supabase bool     `json:"supabase"`
	Bridges  []string `json:"bridges"`
}

func (c *console) describe(who identity) sessionAnswer {
	return sessionAnswer{User: who.name, Role: who.role, OrgID: c.OrgID, Version: c.Version, Supabase: c.Supabase != nil, Bridges: c.Bridges.Names()}
}

func (c *console) loginMethods(w http.ResponseWriter, _ *http.Request) {
	answer(w, map[string]bool{"token": len(c.Tokens()) > 0, "supabase": c.Supabase != nil}, nil)
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxLoginBody)
	found, err := c.readLogin(r)
	var who identity
	if err == nil {
		who, err = c.auth.identify(r.Context(), found, false)
	}
	if err != nil {
		answer(w, nil, err)
		return
	}
	described := c.describe(who)
	described.Session = c.auth.open(found)
	answer(w, created{described}, nil)
}

func (c *console) readLogin(r *http.Request) (*login, error) {
	var given struct {
		Token    string `json:"token"`
		Email    string `json:"email"`
		Password string `json:"password"`
		Code     string `json:"code"`
	}
	switch err := readJSON(r, &given); {
	case err != nil:
		return nil, err
	case given.Token != "":
		return c.auth.withToken(r, strings.TrimSpace(given.Token))
	case c.Supabase == nil:
		return nil, badRequest("token is required: without Supabase there are no accounts")
	}
	return c.auth.withPassword(r, given.Email, given.Password, given.Code)
}

func (c *console) session(call call) (any, error) { return c.describe(call.who), nil }

func (c *console) signOut(call call) (any, error) {
	if err := c.auth.close(call.Context(), bearer(call.Request)); err != nil {
		c.Log.Warn("Supabase was not told of a sign-out, whose tokens this process has forgotten", zap.Error(err))
	}
	return nil, nil
}
