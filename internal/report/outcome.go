package report

// The words that stand where a fate does, beside "forwarded" and the drop reasons.
const (
	// PartlyForwarded is a message that was forwarded, while one of its ROS 2 outputs failed.
	PartlyForwarded = "partly_forwarded"
	// Queued is a message that the far end has yet to confirm.
	Queued = "queued"
	// Held is a message that waits for its turn under max_hz.
	Held = "held"
)

// Result is what became of a message, or of one of the samples that it should give.
type Result struct {
	Fate   string `json:"fate"`
	Detail string `json:"detail,omitempty"`
	Field  string `json:"field,omitempty"` // that the payload did not fit
}

// OutputResult is what one ROS 2 output made of a message.
type OutputResult struct {
	Type string `json:"type"`
	Result
}

// Outcome is what became of a message as a whole, and where it should have gone.
type Outcome struct {
	Result
	Direction string `json:"direction"`
	Parked    bool   `json:"parked,omitempty"` // it waits for its row to be mended
	// Key is the result on the plain key. It is nil if the message's row has none, or forwards nothing.
	Key     *Result        `json:"key,omitempty"`
	Outputs []OutputResult `json:"outputs,omitempty"`
}
