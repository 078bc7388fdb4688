package ros2

import (
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/report"
)

// Fields lists what a mapping can fill or read in a type, or in a service's request, in the order of its definition.
func (c *Catalog) Fields(typeName string) ([]report.Field, error) {
	_, t, _, err := resolve(c.library, strings.TrimSpace(typeName))
	if err != nil {
		return nil, err
	}
	return appendFields([]report.Field{}, "", t), nil
}

// appendFields lists a nested message by its own fields. A time is one value, and a quaternion can be either.
func appendFields(all []report.Field, prefix string, t *msg.Type) []report.Field {
	for _, f := range t.Fields {
		field := report.Field{Path: prefix + f.Name, Type: f.Spelling()}
		switch {
		case f.Type == nil, strings.HasPrefix(f.TypeName, "builtin_interfaces/"):
			all = append(all, field)
		case f.Shape != msg.Single:
			field.Fields = appendFields(nil, "", f.Type)
			all = append(all, field)
		case f.TypeName == "geometry_msgs/msg/Quaternion":
			all = appendFields(append(all, field), field.Path+".", f.Type)
		default:
			all = appendFields(all, field.Path+".", f.Type)
		}
	}
	return all
}
