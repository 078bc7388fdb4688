package soak

import (
	"maps"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/test/rig"
)

// clusterFaults strike one of three nodes, or all of them.
var clusterFaults = []fault{
	{"stop a node", none, func(w *world) { w.stopSluice(); w.linger(); w.Launch() }},
	{"restart the nodes in turn", none, func(w *world) {
		for _, node := range w.nodes {
			w.Stack = node
			w.stopSluice()
			w.Start()
		}
	}},
	{"stop all nodes at once", repeatAll | miss, func(w *world) {
		var stops sync.WaitGroup
		for _, node := range w.nodes {
			stops.Go(func() { node.Stop() })
		}
		stops.Wait()
		w.linger()
		for _, node := range w.nodes {
			node.Launch()
		}
	}},
	{"kill a node", repeatAll, func(w *world) { w.Kill(); w.linger(); w.Launch() }},
	{"kill a node until it is covered", repeatAll, func(w *world) { w.Kill(); w.awaitCover(); w.Launch() }},
	{"freeze a node", repeatAll, func(w *world) { w.Freeze(); w.linger(); w.Thaw() }},
	{"cut a node's mesh link", repeatAll, func(w *world) { w.MeshLink.Cut() }},
	{"break a node's mesh link", repeatAll, func(w *world) { w.MeshLink.Break(); w.linger(); w.MeshLink.Restore() }},
	{"silence a node's mesh link", repeatAll, func(w *world) { w.MeshLink.Silence(); w.linger(); w.MeshLink.Restore() }},
	{"cut a node's broker link", repeatBelowQoS2, func(w *world) { w.BrokerLink.Cut() }},
	{"break a node's broker link", repeatAll, func(w *world) { w.BrokerLink.Break(); w.linger(); w.BrokerLink.Restore() }},
	{"silence a node's host", repeatAll | delay, func(w *world) {
		w.BrokerLink.Silence()
		w.MeshLink.Silence()
		w.linger()
		w.BrokerLink.Restore()
		w.MeshLink.Restore()
	}},
	{"freeze the router", repeatAll | miss, func(w *world) { w.router.freeze(); w.linger(); w.router.thaw() }},
	{"kill the router", repeatAll | miss, func(w *world) { w.router.kill(); w.linger(); w.router.start() }},
	{"restart the broker", repeatBelowQoS2, func(w *world) { w.restartBroker(false) }},
	{"edit the policies", repeatMoved, func(w *world) { w.editPolicies() }},
	{"start a second process from an empty folder", none, func(w *world) { w.intrude() }},
}

func (w *world) awaitCover() {
	rig.Until(w.t, "the node is covered", func() bool {
		return slices.ContainsFunc(w.nodes, func(node *rig.Stack) bool {
			return slices.Contains(slices.Collect(maps.Values(node.Peers())), "covered")
		})
	})
}
