package cdr

import (
	"math"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
)

// writeDefault appends a field for which nothing was given. A float whose type has no default for it is blank:
// zero where the policy leaves the field alone, and NaN where it expected a value.
func (e *encoding) writeDefault(field *msg.Field, blank float64) error {
	switch {
	case field.Default != nil:
		return e.writeConstant(field, e.reader.Value(field.Default), &asIs)
	case field.Shape == msg.Single:
		return e.writeBlank(field, blank)
	case field.Shape != msg.Fixed:
		e.writeBits(4, 0)
		return nil
	}
	for range field.Length {
		if err := e.writeBlank(field, blank); err != nil {
			return err
		}
	}
	return nil
}

// writeBlank appends one element that has no default of its own.
func (e *encoding) writeBlank(field *msg.Field, blank float64) error {
	switch {
	case field.Kind == msg.String:
		e.writeString(nil)
	case field.Kind.Float():
		if field.Reading {
			blank = math.NaN()
		}
		e.writeBits(field.Kind.Size(), bitsOf(field.Kind, blank))
	case field.Kind != msg.Message:
		e.writeBits(field.Kind.Size(), 0)
	case field.Stamp:
		e.writeNanoseconds(e.Arrived.UnixNano())
	case len(field.Type.Fields) == 0:
		e.writeBits(1, 0)
	default:
		for i := range field.Type.Fields {
			if err := e.writeDefault(&field.Type.Fields[i], blank); err != nil {
				return err
			}
		}
		return e.checkSize()
	}
	return nil
}
