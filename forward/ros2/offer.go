package ros2

// Offer is a subscription or a service under one name.
type Offer struct {
	kind           Kind
	name, wireType string
}

// An offer has the id of its token.
type offer struct {
	Offer
	id int
}

// SetOffers makes the graph show some offers, in place of those that the same priority had. An offer that stays keeps its token.
func (g *Graph) SetOffers(priority int, wanted []Offer) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	missing := make(map[Offer]bool, len(wanted))
	for _, o := range wanted {
		missing[o] = true
	}
	var offers []offer
	for _, o := range g.offers[priority] {
		if missing[o.Offer] {
			offers = append(offers, o)
			delete(missing, o.Offer)
		} else {
			g.spareIDs = append(g.spareIDs, o.id)
		}
	}
	if len(missing) == 0 && len(offers) == len(g.offers[priority]) {
		return
	}
	for _, o := range wanted {
		if !missing[o] {
			continue
		}
		delete(missing, o)
		// Offers come and go with every `ros2 topic pub`, so new ids would add ROS nodes without end.
		if last := len(g.spareIDs) - 1; last >= 0 {
			offers, g.spareIDs = append(offers, offer{o, g.spareIDs[last]}), g.spareIDs[:last]
		} else {
			offers = append(offers, offer{o, g.nextID()})
		}
	}
	g.offers[priority] = offers
	g.changed.Send()
}

// Entities is the expression of the tokens of all nodes.
func (g *Graph) Entities() string { return "@ros2_lv/" + g.domain + "/**" }
