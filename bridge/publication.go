package bridge

import (
	"time"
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
