// Package browser holds the tests that drive the console's pages in Chromium, against the built binary.
package browser
