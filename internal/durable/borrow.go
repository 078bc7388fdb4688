package durable

import (
	"path/filepath"
	"sync"
)

// opened holds the process's open files by path. A file's lock keeps the process itself from opening it twice.
var opened = struct {
	mutex sync.Mutex // also over each file's users
	files map[string]*File
}{files: map[string]*File{}}

func (f *File) register() *File {
	opened.mutex.Lock()
	defer opened.mutex.Unlock()
	opened.files[filepath.Clean(f.Path)] = f
	return f
}

// Borrow returns an existing file for reading, whether or not some part of the process
// has it open. It stays open until release is called, even if its owner closes it.
func Borrow(path string) (file *File, release func(), err error) {
	opened.mutex.Lock()
	file = opened.files[filepath.Clean(path)]
	if file != nil {
		file.borrowers++
	}
	opened.mutex.Unlock()
	if file != nil {
		return file, func() { file.leave(func() { file.borrowers-- }) }, nil
	}
	file, err = Open(path, 0)
	if err != nil {
		return nil, nil, err
	}
	return file, file.Close, nil
}

// Close releases the file and its lock, as soon as nobody is borrowing it.
func (f *File) Close() { f.leave(func() { f.closed = true }) }

// leave notes that a user has gone, and closes the database after the last.
func (f *File) leave(note func()) {
	opened.mutex.Lock()
	note()
	last := f.closed && f.borrowers == 0
	if path := filepath.Clean(f.Path); last && opened.files[path] == f {
		delete(opened.files, path)
	}
	opened.mutex.Unlock()
	if last {
		f.replace(nil)
	}
}
