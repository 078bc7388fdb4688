package main

import (
	"fmt"
	"html"
	"strings"
)

type bar struct {
	name string
	throughput
}

// drawChart returns the peers' rates as an SVG bar chart.
func drawChart(bars []bar) []byte {
	const left, longest, rowHeight, top = 300, 330, 26, 44
	fastest := 0.0
	for _, b := range bars {
		fastest = max(fastest, b.rate.median())
	}
	height := top + rowHeight*(len(bars)+1)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="%d" font-family="sans-serif" font-size="13" fill="#1f2933">
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">Messages a second, and CPU time for each (120-byte payloads, 5,000 topics)</text>
`, height)
	for i, b := range bars {
		y, length, colour := top+rowHeight*i+i/(len(bars)/2)*rowHeight/2, longest*b.rate.median()/fastest, "#b4bec9"
		if strings.HasSuffix(b.name, "Sluice") {
			colour = "#0b7285"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="18" rx="2" fill="%s"/><text x="%.0f" y="%[2]d">%[9]s (%s µs)</text>
`, left-10, y+14, html.EscapeString(b.name), left, y, length, colour, left+length+8, round(b.rate.median()), round(b.cpu.median()))
	}
	return append(svg, "</svg>\n"...)
}
