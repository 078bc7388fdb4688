package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	dropsEvery = 5 * time.Second
	// maxSessions is the longest page that EMQX gives.
	maxSessions = 10_000
)

// Drops asks EMQX how many messages it has dropped for each session of a bridge, on any node.
func Drops(ctx context.Context, settings config.Bridge) (byClientID map[string]uint64, err error) {
	api := newEMQX(settings.Admin)
	defer api.client.CloseIdleConnections()
	var answer struct {
		Data []struct {
			ID      string `json:"clientid"`
			Dropped uint64 `json:"mqueue_dropped"`
		} `json:"data"`
	}
	query := fmt.Sprintf("/clients?limit=%d&like_clientid=%s", maxSessions, url.QueryEscape(bridge.SessionPrefix(settings)))
	if err := api.call(ctx, http.MethodGet, query, &answer); err != nil {
		return nil, err
	}
	if answer.Data == nil {
		return nil, errors.New("the broker's HTTP API did not answer as EMQX 5 does: check admin.url and admin.kind")
	}
	byClientID = map[string]uint64{}
	for _, row := range answer.Data {
		if row.Dropped > 0 && bridge.Owns(settings, row.ID) {
			byClientID[row.ID] = row.Dropped
		}
	}
	return byClientID, nil
}

// WatchDrops passes on the answers of Drops until ctx ends. It returns at once unless the bridge has EMQX's API.
func WatchDrops(ctx context.Context, settings config.Bridge, count func(byClientID map[string]uint64, problem error)) {
	for settings.Admin.Kind == "emqx" {
		drops, err := Drops(ctx, settings)
		if ctx.Err() != nil {
			return
		}
		count(drops, err)
		nudge.Sleep(ctx, dropsEvery)
	}
}
