package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// Browser is one tab of a real Chromium. Its methods name an element by a CSS
// selector and some text that it holds, and wait until there is one.
type Browser struct {
	t   T
	tab context.Context
}

// StartBrowser opens an empty tab. The test fails if a page throws an exception or breaks its content security policy.
func StartBrowser(t T) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(Tool(t, "chromium")), chromedp.DisableGPU, chromedp.WSURLReadTimeout(Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("force-prefers-reduced-motion", true))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	tab, closeTab := chromedp.NewContext(allocator)
	b := &Browser{t, tab}
	faults, messages := make(chan []string), chromedp.Console(tab)
	go func() {
		var found []string
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				found = append(found, message.String())
			}
		}
		faults <- found
	}()
	t.Cleanup(func() {
		if t.Failed() {
			shown, _ := run(b, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("the page showed:\n%.3000s", shown)
		}
		closeTab()
		release()
		if found := <-faults; found != nil {
			t.Fatalf("the page had faults:\n%s", strings.Join(found, "\n"))
		}
	})
	b.Resize(1440, 900)
	return b
}

func run[V any](b *Browser, action chromedp.Action[V]) (V, error) {
	ctx, cancel := context.WithTimeout(b.tab, Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *Browser) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := run(b, action)
	Must(b.t, err)
}

// Open goes to an address.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// Resize sets the size of the page.
func (b *Browser) Resize(width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
}

// Evaluate returns the value of a JavaScript expression, as text.
func (b *Browser) Evaluate(expression string) string {
	b.t.Helper()
	value, err := run(b, chromedp.Evaluate[string]("String("+expression+")"))
	Must(b.t, err)
	return value
}

func finding(selector, text string) string {
	arguments, _ := json.Marshal([]string{selector, text})
	return fmt.Sprintf("(([s, t]) => [...document.querySelectorAll(s)].find(e => e.checkVisibility() && e.textContent.includes(t)))(%s)", arguments)
}

// Shows reports whether there is such an element now.
func (b *Browser) Shows(selector, text string) bool {
	shown, _ := run(b, chromedp.Evaluate[bool]("!!"+finding(selector, text))) // it fails while a page is loading
	return shown
}

// Await waits until there is such an element.
func (b *Browser) Await(selector, text string) {
	b.t.Helper()
	Until(b.t, fmt.Sprintf("%s shows %q", selector, text), func() bool { return b.Shows(selector, text) })
}

// AwaitGone waits until there is no such element.
func (b *Browser) AwaitGone(selector, text string) {
	b.t.Helper()
	Until(b.t, fmt.Sprintf("%s no longer shows %q", selector, text), func() bool { return !b.Shows(selector, text) })
}

// aim gives the middle of an element that is enabled and uncovered. If the page moves before
// the click lands, that click is swallowed, so that it does nothing and can be made again.
const aim = `(e => {
	e.scrollIntoView({block: "nearest"});
	const box = e.getBoundingClientRect(), at = [box.x + box.width / 2, box.y + box.height / 2];
	if (e.disabled || !e.contains(document.elementFromPoint(...at))) throw "not yet";
	window.aimed?.abort();
	window.aimed = new AbortController();
	window.missed = true;
	addEventListener("click", event => {
		window.missed = !e.contains(event.target);
		if (window.missed) event.preventDefault(), event.stopImmediatePropagation();
	}, {capture: true, once: true, signal: window.aimed.signal});
	return at;
})`

// Click clicks with the mouse.
func (b *Browser) Click(selector, text string) {
	b.t.Helper()
	Until(b.t, fmt.Sprintf("%s with %q is clicked", selector, text), func() bool {
		at, err := run(b, chromedp.Evaluate[[2]float64](aim+"("+finding(selector, text)+")"))
		if err != nil {
			return false
		}
		b.do(chromedp.MouseClickXY(at[0], at[1]))
		return b.Evaluate("window.missed") != "true"
	})
}

// Fill replaces what an input holds, as a paste would.
func (b *Browser) Fill(selector, text string) {
	b.t.Helper()
	b.Click(selector, "")
	b.Evaluate("document.activeElement.select()")
	if text == "" {
		b.Press("\b")
		return
	}
	b.do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: text})
		return err
	}))
}

// Press presses keys: characters, or those of chromedp's kb package.
func (b *Browser) Press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}
