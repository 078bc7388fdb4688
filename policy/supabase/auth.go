package supabase

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/supabase-community/gotrue-go"
	"github.com/supabase-community/gotrue-go/types"
	supabasego "github.com/supabase-community/supabase-go"

	"github.com/sluice-bridge/sluice/internal/text"
)

var jwtShape = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)

// A grant is what calls are made with. With a secret key, the token is the key and there is no email.
type grant struct {
	key, token, refreshToken, email string
	// Both times are zero if the token's end is not known.
	renewAt, expiresAt time.Time
}

// tokenAnswer is all that Sluice reads of a token, or of a user.
type tokenAnswer struct {
	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token"`
	ExpiresIn    int    `json:"expires_in"`
	Email        string `json:"email"`
}

// signIn also passes the user's second factor, if it is given a code.
func (p *project) signIn(ctx context.Context, key, email, password, code string) (grant, error) {
	granted, err := p.requestToken(ctx, key, email, types.TokenRequest{GrantType: "password", Email: email, Password: password})
	if code := strings.Join(strings.Fields(code), ""); err == nil && code != "" { // apps show it as 123 456
		return p.passFactor(ctx, granted, code)
	}
	return granted, err
}

func (p *project) refresh(ctx context.Context, key string, old grant) (grant, error) {
	return p.requestToken(ctx, key, old.email, types.TokenRequest{GrantType: "refresh_token", RefreshToken: old.refreshToken})
}

func (p *project) requestToken(ctx context.Context, key, email string, request types.TokenRequest) (grant, error) {
	auth, err := p.auth(ctx, key, request.Password, request.RefreshToken)
	if err != nil {
		return grant{}, err
	}
	asked := time.Now()
	token, err := auth.Token(request)
	if err != nil {
		return grant{}, p.explainLogin(err)
	}
	if token.AccessToken == "" || token.ExpiresIn <= 0 {
		return grant{}, p.unexpected("a sign-in that has no token")
	}
	return grant{key: key, token: token.AccessToken, refreshToken: token.RefreshToken, email: email}.lasting(asked, token.ExpiresIn), nil
}

func (g grant) lasting(from time.Time, seconds int) grant {
	life := time.Duration(seconds) * time.Second
	g.renewAt, g.expiresAt = from.Add(life*3/4), from.Add(life)
	return g
}

// askAuth makes a request that the client library lacks, as a signed-in user. Either body may be nil.
func (p *project) askAuth(ctx context.Context, granted grant, method, path string, body, answer any) error {
	var content []byte
	if body != nil {
		content, _ = json.Marshal(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, p.url+"/auth/v1"+path, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header.Set("apikey", granted.key)
	request.Header.Set("Authorization", "Bearer "+granted.token)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	content, err = p.exchange(request, granted.key, granted.token)
	switch {
	case err != nil:
		return p.explainLogin(err)
	case answer != nil && json.Unmarshal(content, answer) != nil:
		return p.unexpected(describe(content))
	}
	return nil
}

// identify asks Auth about a token, which unlike the REST API also knows of sign-outs.
func (p *project) identify(ctx context.Context, key, token string) (grant, error) {
	auth, err := p.auth(ctx, key, token)
	if err != nil {
		return grant{}, err
	}
	user, err := auth.WithToken(token).GetUser()
	if err != nil {
		return grant{}, p.explainLogin(err)
	}
	return grant{key: key, token: token, email: user.Email}, nil
}

// auth returns a client for one request. It is given only the fields that Sluice reads,
// because it fails on others that servers write in their own way, such as timestamps.
func (p *project) auth(ctx context.Context, key string, secrets ...string) (gotrue.Client, error) {
	client, err := supabasego.NewClient(p.url, key, nil)
	if err != nil {
		return nil, err
	}
	return client.Auth.WithClient(http.Client{Transport: exchanger(func(request *http.Request) ([]byte, error) {
		body, err := p.exchange(request.WithContext(ctx), append(secrets, key)...)
		if err != nil {
			return nil, err
		}
		var wanted *tokenAnswer
		if json.Unmarshal(body, &wanted) != nil || wanted == nil {
			return nil, p.unexpected(describe(body))
		}
		return json.Marshal(wanted)
	})}), nil
}

// explainLogin tells a refusal by Auth, which always has a code, from one by the gateway and from an outage.
func (p *project) explainLogin(err error) error {
	var refused *httpError
	if errors.As(err, &refused) && refused.code == codeCaptcha {
		return ErrCaptcha
	}
	if errors.As(err, &refused) && refused.code != "" {
		switch refused.status {
		case http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity:
			return fmt.Errorf("%w (%s)", ErrBadLogin, text.Printable(refused.message))
		}
	}
	return p.explain(err)
}
