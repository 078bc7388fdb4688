package traffic

import "strings"

const topicLease = "topic:"

// TopicName is a topic on one broker.
type TopicName struct {
	Bridge string `json:"bridge"`
	Topic  string `json:"topic"`
}

// Lease is the name of the lease that has nodes keep the topic's history.
// Neither a bridge's name nor a topic can hold a NUL.
func (n TopicName) Lease() string { return topicLease + n.Bridge + "\x00" + n.Topic }

func watchedTopics(leases []string) (topics []TopicName) {
	for _, lease := range leases {
		if rest, found := strings.CutPrefix(lease, topicLease); found {
			bridge, topic, _ := strings.Cut(rest, "\x00")
			topics = append(topics, TopicName{bridge, topic})
		}
	}
	return topics
}

// Order is a key that sorts each branch right after its parent, and robot-9 before robot-10.
func (n TopicName) Order() string {
	key := append(make([]byte, 0, 128), n.Bridge...) // on the stack, unless it grows
	for level := range strings.SplitSeq(n.Topic, "/") {
		key = append(key, 0)
		for level != "" {
			digits := 0
			for digits < len(level) && digits < 200 && level[digits]-'0' <= 9 {
				digits++
			}
			if digits > 0 {
				key = append(key, '0', byte(digits))
			}
			taken := max(digits, 1)
			key, level = append(key, level[:taken]...), level[taken:]
		}
	}
	return string(key)
}
