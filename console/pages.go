package console

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

// bundle is what "npm run build" leaves. Without that it holds only a .gitignore.
//
//go:embed all:bundle
var bundle embed.FS

const notBuilt = `<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Sluice</title>
<h1>This binary was built without the console</h1>
<p>Build it with <code>make build</code>, which needs Node.js. The API under <code>/api/v1</code> works without it.</p>
`

func pages() http.Handler {
	files, _ := fs.Sub(bundle, "bundle") // it fails only on an invalid name
	return pagesOf(files)
}

func pagesOf(files fs.FS) http.Handler {
	mux := http.NewServeMux()
	index, err := fs.ReadFile(files, "index.html")
	if err != nil {
		index = []byte(notBuilt)
	}
	for _, view := range []string{"{$}", "policies", "policies/", "rewrites", "access", "history", "try", "clients", "topics"} {
		mux.Handle("GET /"+view, serveFile("index.html", index))
	}
	assets, _ := fs.Glob(files, "assets/*")
	for _, name := range assets {
		if content, err := fs.ReadFile(files, name); err == nil {
			mux.Handle("GET /"+name, serveFile(name, content))
		}
	}
	return gzhttp.GzipHandler(mux)
}

// serveFile has a browser ask each time whether its copy still holds, so that an upgrade shows at once.
func serveFile(name string, content []byte) http.HandlerFunc {
	tag := fmt.Sprintf(`W/"%.8x"`, digestOf(string(content)))
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", tag)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	}
}
