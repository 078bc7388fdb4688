package report

import "encoding/json"

// Question is a message to explain.
type Question struct {
	Bridge   string  `json:"bridge,omitempty"` // the first one if empty
	Topic    string  `json:"topic"`
	Payload  *string `json:"payload,omitempty"`  // without one, ROS 2 outputs are named but not encoded
	Username string  `json:"username,omitempty"` // stands in for the property that the broker stamps
	ClientID string  `json:"client_id,omitempty"`
}

// Explanation is what would become of a message.
type Explanation struct {
	Bridge  string  `json:"bridge"`
	Topic   string  `json:"topic"`
	Matches []Match `json:"matches"` // most specific first
	// Direction is that of the row that wins, unless that is in. With out, the verdict is on what comes from the mesh.
	Direction string `json:"direction,omitempty"`
	// Command says how a command is published, and Answer where its answer is taken from.
	Command   string `json:"command,omitempty"`
	Answer    string `json:"answer,omitempty"`
	Forwarded bool   `json:"forwarded"`
	Reason    string `json:"reason,omitempty"` // the drop reason
	Why       string `json:"why"`              // the verdict as a sentence
	ACL       string `json:"acl,omitempty"`
	Rewrite   string `json:"rewrite,omitempty"`
	Renamed   string `json:"renamed,omitempty"`
	Key       string `json:"key,omitempty"`
	ROS2      []ROS2 `json:"ros2,omitempty"`
	// Conditional says that the verdict can turn on the payload, through a when or an output.
	Conditional bool `json:"conditional,omitempty"`
	// Entries holds the verdict of each matching [[bridges.entries]], which forward on their own.
	Entries []Explanation `json:"entries,omitempty"`
}

// Match is a row that matches the topic.
type Match struct {
	PolicyID string `json:"policy_id"`
	Pattern  string `json:"pattern"`
	Wins     bool   `json:"wins"`
	Why      string `json:"why"`
}

// ROS2 is what one output makes of the message.
type ROS2 struct {
	Topic   string          `json:"topic,omitempty"`
	Type    string          `json:"type"`
	Key     string          `json:"key,omitempty"`
	Message json.RawMessage `json:"message,omitempty"`
	// Payload is what an entry of an outbound row publishes. One that is not text is shown in hexadecimal.
	Payload *string `json:"payload,omitempty"`
	Error   string  `json:"error,omitempty"`
	// Filtered says that the Error is only the output's when.
	Filtered bool `json:"filtered,omitempty"`
}

// Topic names a live topic.
type Topic struct {
	Bridge string `json:"bridge"`
	Topic  string `json:"topic"`
}

// Field is a field of a ROS 2 type that a mapping can fill.
type Field struct {
	Path string `json:"path"`
	Type string `json:"type"` // as a .msg file writes it
	// Fields are those of each element, if it is an array of messages.
	Fields []Field `json:"fields,omitempty"`
}
