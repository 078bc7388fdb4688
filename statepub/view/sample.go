package view

import (
	"encoding/base64"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// Sample is one message.
type Sample struct {
	At       time.Time `json:"at"`
	Value    string    `json:"value"`
	Encoding string    `json:"encoding"` // "text" or "base64"
	Size     uint32    `json:"size"`     // of the whole payload
	Cut      bool      `json:"cut"`
	QoS      byte      `json:"qos"`
	Retain   bool      `json:"retain"`
	// Stored marks a value that the broker had retained. At is then when a scan found it.
	Stored        bool        `json:"stored,omitempty"`
	Properties    *Properties `json:"properties,omitempty"`
	PropertiesCut bool        `json:"properties_cut,omitempty"`
}

// Properties is the MQTT 5 properties of a message.
type Properties struct {
	ContentType         string     `json:"content_type,omitempty"`
	ResponseTopic       string     `json:"response_topic,omitempty"`
	CorrelationData     string     `json:"correlation_data,omitempty"`
	CorrelationEncoding string     `json:"correlation_encoding,omitempty"` // as a Sample's
	Expiry              uint32     `json:"expiry,omitempty"`               // seconds
	User                []UserPair `json:"user,omitempty"`
}

// UserPair is one user property. A name may repeat.
type UserPair struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// SampleOf shows a record, with its value cut to a limit.
func SampleOf(s traffic.SampleRecord, limit int) Sample {
	s.Value = s.Value[:min(len(s.Value), limit)]
	sample := Sample{
		At: time.Unix(0, s.At), Size: s.Size, Cut: len(s.Value) < int(s.Size), QoS: s.QoS, Retain: s.Retain,
		Stored: s.Stored, PropertiesCut: s.PropertiesCut,
	}
	sample.Value, sample.Encoding = encode(s.Value, sample.Cut)
	if len(s.Properties) > 0 || s.Expiry > 0 {
		sample.Properties = propertiesOf(s)
	}
	return sample
}

func propertiesOf(s traffic.SampleRecord) *Properties {
	all := &Properties{Expiry: s.Expiry}
	for property := range s.Properties.All {
		switch property.Kind {
		case message.ContentType:
			all.ContentType = string(property.Value)
		case message.ResponseTopic:
			all.ResponseTopic = string(property.Value)
		case message.CorrelationData:
			all.CorrelationData, all.CorrelationEncoding = encode(property.Value, false)
		case message.UserProperty:
			all.User = append(all.User, UserPair{string(property.Name), string(property.Value)})
		}
	}
	return all
}

// encode gives bytes as text if they are, and otherwise as base64. Of text that was cut, it leaves off a character that was cut in two.
func encode(value []byte, cut bool) (encoded, encoding string) {
	text := value
	for cut && !utf8.Valid(text) && len(value)-len(text) < utf8.UTFMax-1 {
		text = text[:len(text)-1]
	}
	if !utf8.Valid(text) || slices.ContainsFunc(text, func(b byte) bool { return b < ' ' && b != '\t' && b != '\n' && b != '\r' }) {
		return base64.StdEncoding.EncodeToString(value), "base64"
	}
	return string(text), "text"
}
