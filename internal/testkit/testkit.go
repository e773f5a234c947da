// Package testkit has the helpers that the tests of every package share.
package testkit

import (
	"errors"
	"time"
)

// T is the part of testing.TB that the helpers use, so that the demo can use them too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test if any of errs is not nil.
func Must(t T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until ok returns true. The limit only ends a test that has failed, so it is generous.
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
