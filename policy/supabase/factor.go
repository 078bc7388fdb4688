package supabase

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

var errCodeDue = fmt.Errorf("%w: this admin has a second factor, so sign in with the code from its authenticator app too", ErrBadLogin)

// passFactor returns a grant of the higher level, for a code from any of the user's authenticator apps.
// A user who has no second factor keeps the grant that it has.
func (p *project) passFactor(ctx context.Context, granted grant, code string) (grant, error) {
	var user struct {
		Factors []struct {
			ID, Status string
			Type       string `json:"factor_type"`
		}
	}
	if err := p.askAuth(ctx, granted, http.MethodGet, "/user", nil, &user); err != nil {
		return grant{}, err
	}
	var refusal error
	for _, factor := range user.Factors {
		switch {
		case factor.Status != "verified":
		case factor.Type != "totp" && refusal == nil:
			refusal = fmt.Errorf("%w: Sluice takes only an authenticator app as the second factor, so add one to this user", ErrBadLogin)
		case factor.Type == "totp":
			passed, err := p.verify(ctx, granted, factor.ID, code)
			if !errors.Is(err, ErrBadLogin) {
				return passed, err
			}
			refusal = fmt.Errorf("%w: give the code that the authenticator app shows now", err)
		}
	}
	return granted, refusal
}

func (p *project) verify(ctx context.Context, granted grant, factor, code string) (grant, error) {
	path, asked := "/factors/"+url.PathEscape(factor), time.Now()
	var challenge struct{ ID string }
	if err := p.askAuth(ctx, granted, http.MethodPost, path+"/challenge", struct{}{}, &challenge); err != nil {
		return grant{}, err
	}
	var token tokenAnswer
	if err := p.askAuth(ctx, granted, http.MethodPost, path+"/verify", map[string]string{"challenge_id": challenge.ID, "code": code}, &token); err != nil {
		return grant{}, err
	}
	if token.AccessToken == "" || token.ExpiresIn <= 0 {
		return grant{}, p.unexpected("a sign-in that has no token")
	}
	granted.token, granted.refreshToken = token.AccessToken, token.RefreshToken
	return granted.lasting(asked, token.ExpiresIn), nil
}
