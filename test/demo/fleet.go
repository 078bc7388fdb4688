package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
)

var robots = []string{"agv-1", "agv-2", "agv-3"}

// drive runs the robots. One that is kicked from the console comes back, as a real one would.
func drive(ctx context.Context, settings config.Bridge) {
	for number, name := range robots {
		go func() {
			for ; ctx.Err() == nil; time.Sleep(2 * time.Second) {
				if conn, err := bridge.Connect(ctx, settings, bridge.Session{ClientID: name, Clean: true}, nil); err == nil {
					report(ctx, conn, name, float64(number))
					conn.Close()
				}
			}
		}()
	}
}

// report sends VDA 5050 messages of a robot that drives in a circle, until the connection ends.
func report(ctx context.Context, conn *bridge.Conn, name string, number float64) {
	sent := 0
	send := func(kind string, qos byte, format string, args ...any) {
		sent++
		header := fmt.Sprintf(`{"headerId":%d,"timestamp":%q,"version":"2.0.0","manufacturer":"demo","serialNumber":%q,`,
			sent, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), name)
		_ = conn.Publish(ctx, bridge.Publication{
			Topic: "uagv/v2/demo/" + name + "/" + kind, QoS: qos, Retain: kind == "connection", ContentType: "application/json",
			Payload: fmt.Appendf([]byte(header), format+"}", args...),
		})
	}
	send("connection", 1, `"connectionState":"ONLINE"`)
	for tick := 0; conn.Err() == nil && ctx.Err() == nil; tick++ {
		seconds := float64(time.Now().UnixMilli())/1000 + 200*number
		angle, radius := math.Remainder(seconds/5, 2*math.Pi), 4+2*number
		send("visualization", 0, `"agvPosition":{"x":%.2f,"y":%.2f,"theta":%.3f,"mapId":"hall","positionInitialized":true}`,
			radius*math.Sin(angle), -radius*math.Cos(angle), angle)
		send("heartbeat", 1, `"tick":%d`, tick)
		if tick%2 == 0 {
			charge := 100 - math.Mod(seconds/10, 80)
			send("state", 1, `"driving":true,"operatingMode":"AUTOMATIC","batteryState":{"batteryCharge":%.1f,"batteryVoltage":%.2f,"charging":false},"errors":[]`,
				charge, 42+charge/12)
			send("diagnostics", 0, `"motorCelsius":%.1f`, 45+5*math.Sin(seconds/30)) // no row covers this: a scan finds it
		}
		time.Sleep(500 * time.Millisecond)
	}
}
