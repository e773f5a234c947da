package api

import (
	"slices"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAPoolsOwnClassMakesAPool(t *testing.T) {
	classes := map[string]*resourceapi.DeviceClass{}
	for name, records := range map[string]map[string]string{
		EFAClass:             {modeAnnotation: "both", sharesAnnotation: "1", resourceAnnotation: "vpc.amazonaws.com/efa"},
		"ib.fabricwire.io":   {poolAnnotation: "ib", sharesAnnotation: "63", resourceAnnotation: "rdma/ib", allCardsAnnotation: "true"},
		"umad.fabricwire.io": {sharesAnnotation: "5"},
		"ib.example.com":     {poolAnnotation: "ib", sharesAnnotation: "63", resourceAnnotation: "rdma/ib"},
		AWSClass:             {sharesAnnotation: "5"},
	} {
		classes[name] = &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Annotations: records}}
	}
	want := Pools{{"ib", "rdma/ib", 63, true}, {"efa", "vpc.amazonaws.com/efa", 1, false}, {"rdma", "", 1, false}, {"neuron", "", 1, false}}
	if got := InstallOf(classes); !slices.Equal(got.Pools(), want) || got.Shares != 1 {
		t.Errorf("got %+v", got)
	}
}
