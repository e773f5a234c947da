package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestWhatABrokenConnectionLeavesCostsNoLaterMessage(t *testing.T) {
	var stream strings.Builder
	writer := NewWriter[Request](&stream)
	for i, rubbish := range []string{"", `{"key":"k","id":9,"da`, "\xff\x00", strings.Repeat("x", 3*lineLimit)} {
		stream.WriteString(rubbish)
		testkit.Must(t, writer.Write(Request{ID: uint64(i)}))
	}
	var ids []uint64
	testkit.Must(t, Read(strings.NewReader(stream.String()), func(r Request) { ids = append(ids, r.ID) }))
	if !slices.Equal(ids, []uint64{0, 1, 2, 3}) {
		t.Errorf("got %v", ids)
	}
}
