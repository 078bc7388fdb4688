package durable

import (
	"path/filepath"
	"sync"
)

// opened holds the process's open files by path. A file's lock keeps the process itself from opening it twice.
var opened sync.Map

func (f *File) register() *File {
	opened.Store(filepath.Clean(f.Path), f)
	return f
}

// Borrow returns an existing file for reading, whether or not some part of the process has it open. Call release after.
func Borrow(path string) (file *File, release func(), err error) {
	if open, found := opened.Load(filepath.Clean(path)); found {
		return open.(*File), func() {}, nil
	}
	file, err = Open(path, 0)
	if err != nil {
		return nil, nil, err
	}
	return file, file.Close, nil
}
