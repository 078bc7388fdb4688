package bridge

import (
	"cmp"
	"strings"

	"github.com/eclipse/paho.golang/paho"
)

// Brand is the make of a broker, or empty if that is not known.
type Brand string

// The brands that can be told.
const (
	Mosquitto Brand = "Mosquitto"
	EMQX      Brand = "EMQX"
	RabbitMQ  Brand = "RabbitMQ"
)

// BrandOfVersion goes by what a broker publishes under VersionFilters.
func BrandOfVersion(name, version string) Brand {
	switch {
	case name == VersionFilters[0] && strings.Contains(version, "mosquitto"):
		return Mosquitto
	case strings.HasPrefix(name, "$SYS/brokers/") && strings.HasSuffix(name, "/sysdescr") && strings.Contains(version, "EMQX"):
		return EMQX
	}
	return ""
}

// VersionFilters are where brokers name themselves.
var VersionFilters = []string{"$SYS/broker/version", "$SYS/brokers/+/sysdescr"}

// brandOf goes by the defaults in a CONNACK of MQTT 5, since no broker names itself there.
func brandOf(said *paho.ConnackProperties) Brand {
	switch aliases := *cmp.Or(said.TopicAliasMaximum, new(uint16)); {
	case aliases == 10, strings.HasPrefix(said.AssignedClientID, "auto-"):
		return Mosquitto
	case aliases == 65535 && said.MaximumPacketSize != nil && said.ReceiveMaximum != nil:
		return EMQX
	case aliases == 16 && !said.SharedSubAvailable && said.MaximumQoS != nil:
		return RabbitMQ
	}
	return ""
}

// Proven reports whether the brand is known to serve shares, to replay to wildcards, and to keep packet ids in a session.
func (brand Brand) Proven() bool { return brand == Mosquitto || brand == EMQX }

// QueueAdvice is what to set so that the broker drops nothing for a subscriber that is behind.
func (brand Brand) QueueAdvice() string {
	switch brand {
	case Mosquitto:
		return "raise its max_queued_messages"
	case EMQX:
		return "raise its mqtt.max_mqueue_len and mqtt.max_inflight, and set force_shutdown.enable = false"
	case RabbitMQ:
		return "see that no policy sets max-length or message-ttl on its mqtt-subscription queues"
	}
	return "raise its limit on the messages that it queues for a client"
}

// SessionAdvice is what to set so that the broker keeps its sessions.
func (brand Brand) SessionAdvice() string {
	switch brand {
	case Mosquitto:
		return "set persistence true"
	case EMQX:
		return "set force_shutdown.enable = false, and mind that its restart forgets every session"
	case RabbitMQ:
		return "raise its mqtt.max_session_expiry_interval_seconds, and keep its data folder"
	}
	return "have it store sessions, and keep them for longer"
}

// brand needs the mutex.
func (b *Bridge) brand() Brand {
	switch {
	case b.features.Mosquitto:
		return Mosquitto
	case b.Settings.Admin.Kind == "emqx":
		return EMQX
	}
	return b.told
}
