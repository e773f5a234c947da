package probe

import (
	"bytes"
	"crypto/subtle"
	"net/http"
	"os"
	"strings"

	"k8s.io/klog/v2"
)

// HasToken returns a test of whether a request bears the token in file. No request does while the file is missing or empty.
// It is read each time, since the kubelet fills and replaces a Secret's files under a running pod.
func HasToken(file string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if file == "" || !strings.EqualFold(scheme, "Bearer") {
			return false
		}
		token, err := os.ReadFile(file)
		if err != nil {
			klog.FromContext(r.Context()).V(2).Info("A scrape bears a token, but there is none to compare it with", "err", err)
			return false
		}
		token = bytes.TrimSpace(bytes.TrimPrefix(token, []byte("\ufeff")))
		return len(token) > 0 && subtle.ConstantTimeCompare(token, []byte(strings.TrimSpace(given))) == 1
	}
}
