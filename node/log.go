// Package node wires the parts together, and starts and stops them in order.
package node

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/sluice-bridge/sluice/internal/config"
)

// Version is set by the build.
var Version = "dev"

// NewLog returns the process's logger. Repeats of a line are thinned out, so that a flood of them cannot slow it.
func NewLog(settings config.Log, out io.Writer) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if settings.Format == "json" {
		encoder = zapcore.NewJSONEncoder(format)
	}
	level, _ := zapcore.ParseLevel(string(settings.Level))
	return zap.New(zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(out)), level), time.Second, 50, 0))
}
