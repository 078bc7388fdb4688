// Keeps the Go tools out of node_modules, where some packages ship Go files.
module web
