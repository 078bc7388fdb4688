package bridge

import (
	"errors"
	"math"
	"time"

	"github.com/sluice-bridge/sluice/internal/topic"
)

// Publication is a message to send. The fields from ContentType on need MQTT 5.
type Publication struct {
	Topic           string
	Payload         []byte
	QoS             byte
	Retain          bool
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	Expiry          time.Duration
	UserProperties  [][2]string
}

// CheckProperties refuses those that a broker would hang up on, or that the client library would cut short.
func (p Publication) CheckProperties() error {
	valid := topic.ValidText([]byte(p.ContentType))
	for _, pair := range p.UserProperties {
		valid = valid && topic.ValidText([]byte(pair[0])) && topic.ValidText([]byte(pair[1]))
	}
	switch {
	case !valid:
		return errors.New("properties and content type must be plain text of at most 65,535 bytes")
	case len(p.CorrelationData) > math.MaxUint16:
		return errors.New("correlation data must have at most 65,535 bytes")
	}
	return nil
}
