package scale

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// A record is an object with the name of its directory in etcd.
type record struct {
	directory string
	object    interface {
		runtime.Object
		metav1.Object
	}
}

// store puts objects into the lab's etcd as the API server would, through etcd's JSON gateway.
func store(t *testing.T, records []record) {
	t.Helper()
	type put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	type operation struct {
		Put put `json:"requestPut"`
	}
	var transaction struct {
		Success []operation `json:"success"`
	}
	for _, r := range records {
		kinds, _, err := scheme.Scheme.ObjectKinds(r.object)
		testkit.Must(t, err)
		r.object.GetObjectKind().SetGroupVersionKind(kinds[0])
		value, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), r.object)
		testkit.Must(t, err)
		key := path.Join("/registry", r.directory, r.object.GetNamespace(), r.object.GetName())
		transaction.Success = append(transaction.Success, operation{put{[]byte(key), value}})
	}
	body, err := json.Marshal(transaction)
	testkit.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://127.0.0.1:2379/v3/kv/txn", bytes.NewReader(body))
	testkit.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	if answer, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("etcd answers %s: %s %v", response.Status, answer, err)
	}
}
