package policy

// State is how far a row is in force.
type State string

// The states, from best to worst.
const (
	Active  State = "active"
	Pending State = "pending"
	Error   State = "error"
)

// Kind is the sort of thing that a Status is about.
type Kind string

// The things that have a status.
const (
	KindPolicy  Kind = "policy"
	KindRewrite Kind = "rewrite"
	KindAccess  Kind = "access"
)

// Status is what one node says of one revision of a row, rewrite rule or the workspace lists.
type Status struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
	Rev  int64  `json:"rev"`
	// Bridge is empty for rewrite rules and lists. On a policy, empty means that the
	// node lacks the bridge which the row names: that counts only if no node has it.
	Bridge string `json:"bridge"`
	State  State  `json:"status"`
	Detail string `json:"status_detail"`
}
