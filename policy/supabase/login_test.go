package supabase_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Supabase Lite has no CAPTCHA, second factors or rate limits, so these run on the fake.

func TestACaptchaIsNotAWrongPassword(t *testing.T) {
	f, store := startFake(t)
	f.fail("auth", answer(400, `{"code": 400, "error_code": "captcha_failed", "msg": "captcha protection: request disallowed"}`))
	for _, err := range []error{errorOf(store.Load(t.Context())), errorOf(store.Load(t.Context())), errorOf(store.SignIn(t.Context(), "al@example.com", "right", ""))} {
		wantText(t, err, "asks for a CAPTCHA", "secret key")
		if errors.Is(err, supabase.ErrBadLogin) {
			t.Errorf("%v blames the login", err)
		}
	}
	if got := f.signIns.Load(); got != 2 {
		t.Errorf("there were %d sign-ins, want one by the node and one by the user", got)
	}
}

func TestAnAdminWithASecondFactorNeedsItsCode(t *testing.T) {
	f, store := startFake(t)
	f.fail("auth", func(w http.ResponseWriter, r *http.Request) {
		var given map[string]string
		_ = json.NewDecoder(r.Body).Decode(&given)
		switch strings.TrimPrefix(r.URL.Path, "/auth/v1") {
		case "/user":
			fmt.Fprint(w, `{"factors": [{"id": "draft", "status": "unverified", "factor_type": "totp"}, {"id": "sms", "status": "verified", "factor_type": "phone"},
				{"id": "old", "status": "verified", "factor_type": "totp"}, {"id": "app", "status": "verified", "factor_type": "totp"}]}`)
		case "/factors/old/challenge", "/factors/app/challenge":
			fmt.Fprint(w, `{"id": "challenge"}`)
		case "/token":
			f.grant(w, r)
		default:
			if r.URL.Path == "/auth/v1/factors/app/verify" && given["challenge_id"] == "challenge" && given["code"] == "012345" {
				fmt.Fprint(w, `{"access_token": "aal2", "refresh_token": "r", "expires_in": 3600}`)
				return
			}
			answer(422, `{"error_code": "mfa_verification_failed", "msg": "Invalid TOTP code entered"}`)(w, r)
		}
	})
	f.fail("rest", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"org_id": %q, "role": "admin", "second_factor_due": %t}`, fakeOrg, r.Header.Get("Authorization") != "Bearer aal2")
	})
	for code, want := range map[string]string{"": "this admin has a second factor", "999999": "Invalid TOTP code"} {
		err := errorOf(store.SignIn(t.Context(), "al@example.com", "right", code))
		wantIs(t, err, supabase.ErrBadLogin)
		wantText(t, err, want)
	}
	user, err := store.SignIn(t.Context(), "al@example.com", "right", "012 345")
	rig.Must(t, err)
	if user.Role != supabase.RoleAdmin {
		t.Errorf("the role is %q", user.Role)
	}
}

func TestSignInsLeaveTheNodesTheirAllowance(t *testing.T) {
	f, store := startFake(t)
	store.SetCallTimeout(3 * time.Second)
	f.fail("auth", func(w http.ResponseWriter, r *http.Request) {
		if f.signIns.Load() > 30 {
			answer(429, `{"error_code": "over_request_rate_limit"}`)(w, r)
		} else {
			f.grant(w, r)
		}
	})
	var last error
	for range 100 {
		last = errorOf(store.SignIn(t.Context(), "al@example.com", "guess", ""))
	}
	wantText(t, last, "kept for the nodes")
	if rows := store.must.Rows(); len(rows) != 1 {
		t.Errorf("the node has %d rows", len(rows))
	}
}
