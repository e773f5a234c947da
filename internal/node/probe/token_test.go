package probe

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestOnlyTheFilesPresentTokenCounts(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	hasToken := HasToken(file)
	bears := func(header string) bool {
		request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
		request.Header.Set("Authorization", header)
		return hasToken(request)
	}
	if bears("Bearer ") || bears("Bearer first") {
		t.Error("a request passes although there is no file")
	}
	for _, c := range []struct {
		content, header string
		want            bool
	}{
		{"", "Bearer ", false},
		{"\n", "Bearer ", false},
		{"first", "", false},
		{"first", "Basic first", false},
		{"first", "Bearer firs", false},
		{"first", "Bearer first", true},
		{"\ufeffsecond\r\n", "bearer second", true},
		{"second", "Bearer first", false},
	} {
		testkit.Must(t, os.WriteFile(file, []byte(c.content), 0o600))
		if got := bears(c.header); got != c.want {
			t.Errorf("with %q in the file, %q gives %t", c.content, c.header, got)
		}
	}
}
